#pragma once

// The layers that an adapter can change, found from how a graph reads its parameters.

#include "compiler/import/adapters/model_names.h"

namespace partita::adapters {

// A product or a lookup that reads a weight, perhaps transposed, reshaped or sliced.
struct Reader {
  mlir::OpOperand* operand;
  std::vector<mlir::Operation*> views;  // From the parameter on.
};

struct Layer {
  enum class Kind { Linear, Embedding, Experts };

  const Holder* holder;
  Kind kind;
  int64_t experts, in, out;
  bool isTransposed;  // Each of the weight's matrices is [in, out].
  std::vector<Reader> readers;

  std::string module() const { return moduleOf(holder->name); }
  // [rows, columns], after any experts. The parameter may have the rows in two dimensions.
  Shape shape() const;
};

std::vector<Layer> findLayers(const std::vector<Holder>& holders, const ModelNames& names);

// For each dimension of `to`, the one of `from` that it is a part of. Nothing if there is none.
std::optional<ir::Factors> dimensionsSplitFrom(const Shape& from, const Shape& to);
// The same between a view's operand and its result. Nothing for any other op.
std::optional<ir::Factors> sourceDimensionsOf(mlir::Operation* view);

}  // namespace partita::adapters
