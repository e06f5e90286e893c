#pragma once

#include "base/layout/shape.h"
#include "compiler/import/arrays/bound_dims.h"
#include "compiler/import/import_request.h"
#include "compiler/import/torch/format/program.h"

namespace partita::torch_import {

// The values of a program's symbols.
class Symbols {
 public:
  // Binds those of the inputs, and refuses sizes that the export does not hold for.
  Symbols(const Program& program, const ImportRequest& options);

  const arrays::BoundDims& dims() const { return dims_; }
  // These give nothing for sizes that depend on data.
  std::optional<int64_t> valueOf(const Size& size) const;
  std::optional<Shape> valuesOf(const std::vector<Size>& sizes) const;
  // For a symbol that stands for a tensor's value.
  void learn(const Size& size, int64_t value);

 private:
  std::optional<int64_t> find(const std::string& symbol) const;
  void checkRanges(const Program& program) const;
  void checkGuards(const Program& program) const;

  arrays::BoundDims dims_, values_;
};

}  // namespace partita::torch_import
