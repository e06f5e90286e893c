#pragma once

#include "ir/interpreter/interpreter.h"
#include "passes/normalize/form.h"

namespace partita::passes::normalize {

// Integers that rise evenly along each dimension: first + the sum of index * step.
struct Progression {
  int64_t first = 0;
  Shape steps;

  // The least and the greatest element.
  std::pair<int64_t, int64_t> bounds(const Shape& shape) const;
};

// What is known of the values that depend on no input, parameter or pinned op. No op may be erased
// or change its meaning while it is in use.
class Constants {
 public:
  explicit Constants(mlir::ModuleOp graph);

  bool isConstant(Value value) const { return work_.contains(value); }
  // Whether no op behind the value takes more than `mostWork` steps.
  bool isCheap(Value value, int64_t mostWork) const;
  // Null unless it is constant and cheap.
  const ir::Tensor* evaluate(Value value, int64_t mostWork);

  // These look at the ops, so size is no object.
  std::optional<Progression> progressionOf(Value value) const;
  // The left side less the right, of a comparison.
  std::optional<Progression> differenceOf(Value comparison) const;

 private:
  std::optional<Progression> derive(Operation* op) const;
  std::optional<Progression> ofLookUpInIota(Operation* gather) const;
  // Along the dimensions of the op's result.
  std::optional<Progression> ofOperand(Operation* op, size_t index) const;

  ir::ConstantEvaluator evaluator_;
  llvm::DenseMap<Value, int64_t> work_;
  llvm::DenseMap<Value, Progression> progressions_;
};

std::optional<Progression> fitProgression(const ir::Tensor& integers);

// What a comparison gives, from the left side less the right.
bool compare(Function comparison, int64_t difference);

}  // namespace partita::passes::normalize
