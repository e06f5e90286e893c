#pragma once

#include "compiler/import/arrays/known_values.h"
#include "compiler/import/onnx/storage.h"

namespace partita::onnx_import {

// Doubles are held as f32. This finds where a model could tell.
class Doubles {
 public:
  explicit Doubles(KnownValues& known) : known_(known) {}

  void see(const Node& node, const std::string& name,
           const std::vector<std::optional<Array>>& operands,
           const std::vector<std::optional<Array>>& results);
  void seeOutput(const Port& port, const Array& array);
  // Notes the first such place on the graph.
  void mark(mlir::ModuleOp graph) const;

 private:
  KnownValues& known_;
  llvm::DenseSet<mlir::Value> widened_;  // Cast from narrower floats, so exact.
  std::string first_;
};

}  // namespace partita::onnx_import
