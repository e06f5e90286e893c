#pragma once

#include <functional>

#include "compiler/import/arrays/array.h"
#include "ir/interpreter/interpreter.h"

namespace partita::arrays {

// Works out the values that the inputs do not affect, when an op asks for them.
class KnownValues {
 public:
  using Reader = std::function<ir::Tensor()>;

  explicit KnownValues(mlir::ModuleOp graph) : graph_(graph) {}

  void addParameter(mlir::Value parameter, Reader read);

  // Null if the value depends on an input or a parameter, or takes an op with more than `budget`
  // elements of work.
  const ir::Tensor* find(mlir::Value value, int64_t budget);
  // Reads parameters if it must. `role` names the array in a refusal.
  ir::Tensor require(const Array& array, const std::string& role);

  // The most that is worth spending on a check or a shortcut, and on a value that must be had.
  static constexpr int64_t kCheap = int64_t{1} << 20;
  static constexpr int64_t kAffordable = int64_t{1} << 25;

 private:
  struct Origin {
    mlir::Operation* input = nullptr;  // One that the value depends on.
    bool hasParameter = false;
    int64_t work = 0;  // Of the largest op on the way.
  };

  Origin originOf(mlir::Value value);
  // The same value, made from constants in place of parameters.
  mlir::Value withParametersRead(const Array& array);

  mlir::ModuleOp graph_;
  ir::ConstantEvaluator evaluator_;
  llvm::DenseMap<mlir::Value, Reader> parameters_;
  llvm::DenseMap<mlir::Value, Origin> origins_;
  mlir::Operation* lastSeen_ = nullptr;
};

}  // namespace partita::arrays
