#pragma once

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/normalize/normalize.h"
#include "passes/passes.h"
#include "tests/support/graphs.h"

namespace partita::testing {

using ir::Function;
using mlir::Value;

// How many ops of each kind compute something.
using Census = std::map<std::string, int>;

// A graph under construction, with random values for its inputs and parameters.
struct Model : Graph {
  explicit Model(unsigned seed = 0) : random(seed) {}

  Value input(const Shape& shape, DType type = DType::F32, int64_t limit = 5);
  Value parameter(const Shape& shape);
  Value integers(const Shape& shape, const std::vector<int64_t>& values);
  Value integer(int64_t value) { return builder.scalar(value, DType::I64); }
  Value real(double value) { return builder.scalar(value); }
  Value apply(Function function, const std::vector<Value>& operands);
  Value add(Value left, Value right) { return apply(Function::Add, {left, right}); }
  Value sub(Value left, Value right) { return apply(Function::Sub, {left, right}); }
  Value mul(Value left, Value right) { return apply(Function::Mul, {left, right}); }
  Value div(Value left, Value right) { return apply(Function::Div, {left, right}); }
  // These keep the dimension, with size 1.
  Value reduce(ir::Combiner combiner, Value x, int64_t dim);
  Value mean(Value x, int64_t dim);
  void output(Value value);

  // Runs the passes, and compares the outputs from before and after.
  ::testing::AssertionResult keepsValues(const passes::PassList& passes, double tolerance = 1e-5);
  ::testing::AssertionResult normalizes(const passes::NormalizeOptions& options = {},
                                        double tolerance = 1e-5);
  // Without running the graph.
  void normalize(const passes::NormalizeOptions& options = {});
  // The message that normalizing refuses the graph with.
  std::string refusal();

  Census census() const;
  std::string text() const;
  // Null if there is none.
  mlir::Operation* named(const std::string& name) const;
  template <class Op>
  Op first() const {
    auto ops = ir::bodyOf(module).getOps<Op>();
    if (ops.empty()) fail("no ", Op::getOperationName().str(), " in\n", text());
    return *ops.begin();
  }

  std::mt19937 random;
  ir::NamedTensors given;
  int outputs = 0;
};

// The size of each dimension of each operand, as users' tuples count them.
std::vector<Shape> declaredShapesOf(mlir::Operation* op);

// The kinds of the ops of each block, in order. Fails the test unless the blocks are contiguous and
// numbered from 0.
std::vector<std::vector<std::string>> blocksOf(mlir::ModuleOp graph);

}  // namespace partita::testing
