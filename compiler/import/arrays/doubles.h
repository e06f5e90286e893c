#pragma once

#include "compiler/import/arrays/known_values.h"

namespace partita::arrays {

// Doubles are held as f32. This finds where a model could tell.
class Doubles {
 public:
  // Rounding before an op that only moves elements gives what rounding after it does.
  enum class Work { Moves, Casts, Computes };

  explicit Doubles(KnownValues& known) : known_(known) {}

  void see(Work work, const std::vector<std::optional<Array>>& operands,
           const std::vector<std::optional<Array>>& results,
           llvm::function_ref<std::string()> place);
  void seeOutput(const std::string& name, const Array& array);
  // Notes the first such place on the graph.
  void mark(mlir::ModuleOp graph) const;

 private:
  KnownValues& known_;
  llvm::DenseSet<mlir::Value> widened_;  // Cast from narrower floats, so exact.
  std::string first_;
};

}  // namespace partita::arrays
