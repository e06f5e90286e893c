#pragma once

#include "compiler/import/torch/format/program.h"
#include "compiler/import/torch/ops/ops.h"
#include "compiler/import/torch/ops/views.h"

namespace partita::torch_import {

// How the importer takes an op.
struct Treatment {
  enum class Kind { Missing, Translation, View, Region, Arithmetic, Query, Assertion };

  Kind kind = Kind::Missing;
  std::string name;        // "add" for `add_`, and "slice" for `slice_copy`.
  bool isInPlace = false;  // It changes its first argument.
  bool isCopy = false;     // Of a view.
  Translation translation = nullptr;
  const ViewOp* view = nullptr;
};

Treatment treatmentOf(const OpName& op);
Treatment treatmentOf(const Node& node);

inline bool isAmong(llvm::StringRef name, std::initializer_list<llvm::StringRef> names) {
  return llvm::is_contained(names, name);
}

}  // namespace partita::torch_import
