// Kernels that share a walk over memory, a launch or a buffer, and products that share a call.

#include "gmock/gmock.h"

#include "ir/dialect/annotations.h"
#include "passes/autodiff/train.h"
#include "passes/partition/partition.h"
#include "tests/backend/random_model.h"
#include "tests/support/gradients.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {
namespace {

using backend::Target;
using ir::Combiner;
using ir::Function;
using ::testing::HasSubstr;

class Sharing : public OnTarget, public RandomModel {
 protected:
  backend::Summary summary() const { return backend::measureProgram(*partitioned(), options()); }
  bool isCuda() const { return GetParam() == Target::Cuda; }

  // A kernel along the rows, and three sums down the columns of what it reads and writes.
  void addNormWithSums(int64_t rows, int64_t columns, DType type) {
    const mlir::Value x = padded(rows, columns, type);
    const mlir::Value y = b.norm({x}, {1}, 1e-5, true);
    output(b.reduce(Combiner::Sum, b.cast(x, DType::F32), {0}));
    output(b.matmul(y, input({columns, 2}, type)));
    output(b.reduce(Combiner::Sum, b.cast(y, DType::F32), {0}));
    output(b.reduce(Combiner::Sum, times(b.cast(x, DType::F32), b.cast(y, DType::F32)), {0}));
  }

  // The loss and its gradient, for logits that a product makes.
  backend::Options trainClassifier(int64_t rows, int64_t classes) {
    output(padded(rows, classes));
    inputs["labels"] = randomTensor(DType::I64, {rows}, random, classes);
    inputs["labels"].setInteger(1, training::kIgnoredLabel);
    TrainingJob job = gradientJob();
    job.loss = Loss::CrossEntropy;
    passes::attachLoss(graph.module, job);
    assignRandomStrategies(graph.module, 1, random);
    backend::Options compiling = options();
    compiling.training = passes::buildTrainingStep(graph.module, job);
    return compiling;
  }

 private:
  mlir::OwningOpRef<mlir::ModuleOp> partitioned() const {
    mlir::OwningOpRef<mlir::ModuleOp> copy = mlir::ModuleOp(graph.module).clone();
    passes::runPasses(*copy, passes::partitionPasses());
    return copy;
  }
};
INSTANTIATE_TEST_SUITE_P(Both, Sharing, OnTarget::both(), OnTarget::name);

TEST_P(Sharing, SumsDownColumnsJoinAKernelAlongRows) {
  for (const int64_t columns : {24, 263, 768, 1100})
    addNormWithSums(16800 / columns + 67, columns, DType::F32);
  if (isCuda()) EXPECT_EQ(llvm::StringRef(source(Target::Cuda)).count("auto sums ="), 4);
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 2e-5));
}

TEST_P(Sharing, SumsDownColumnsSeeRoundedValues) {
  addNormWithSums(131, 520, DType::BF16);
  const mlir::Value x = b.elementwise(Function::Tanh, {padded(131, 1003, DType::BF16)});
  output(b.matmul(x, input({1003, 2}, DType::BF16)));
  output(b.reduce(Combiner::Sum, b.cast(x, DType::F32), {0}));
  if (isCuda()) EXPECT_EQ(llvm::StringRef(source(Target::Cuda)).count("auto sums ="), 2);
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 1e-2));
}

TEST_P(Sharing, SumsDownColumnsTakeUnevenSlices) {
  ir::setMesh(graph.module, {{3}});
  for (const int split : {0, 1}) {
    const mlir::Value x = b.elementwise(Function::Tanh, {input({400, 770})});
    const mlir::Value sum = b.reduce(Combiner::Sum, x, {0});
    for (const mlir::Value value : {x, sum}) {
      ir::Strategy strategy(2);
      strategy[ir::factorMapOf(value.getDefiningOp()).operands[0][split]] = {0};
      ir::setStrategy(value.getDefiningOp(), strategy);
      output(value);
    }
  }
  mlir::ModuleOp module = graph.module;
  for (ir::FactorOp op : ir::bodyOf(module).getOps<ir::FactorOp>()) {
    if (!ir::strategyOf(op)) ir::setStrategy(op, ir::Strategy(op.factorRule().sizes.size()));
  }
  if (isCuda()) EXPECT_THAT(source(Target::Cuda), HasSubstr("auto sums ="));
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 2e-5));
}

TEST_P(Sharing, ReadersOfOneTensorAreOneKernel) {
  const mlir::Value x = padded(40, 40);
  output(b.elementwise(Function::Exp, {x}));
  output(b.elementwise(Function::Tanh, {x}));
  EXPECT_EQ(summary().launches, 2);
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options()));
}

TEST_P(Sharing, AResultIsNotWrittenOverWhatOtherThreadsRead) {
  const auto consume = [&](mlir::Value value) { output(b.matmul(value, input({40, 2}))); };
  const mlir::Value x = padded(40, 40);
  consume(b.elementwise(Function::Add, {times(x, x), b.transpose(x, {1, 0})}));
  // The last block has spare threads.
  consume(b.softmax(padded(37, 40), {1}));
  const mlir::Value y = b.elementwise(Function::Tanh, {padded(40, 40)});
  consume(y);
  consume(times(y, b.transpose(y, {1, 0})));
  const mlir::Value z = padded(40, 40);
  consume(b.elementwise(Function::Sin, {z}));
  consume(z);
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options()));
}

TEST_P(Sharing, ALossWritesItsGradientOverTheLogits) {
  constexpr int64_t kRows = 130, kClasses = 2051;
  const backend::Options compiling = trainClassifier(kRows, kClasses);
  Compiled compiled(graph.module, compiling);
  if (isCuda()) EXPECT_LT(compiled.summary().activationBytes, 1.2 * kRows * kClasses * 4);
  const ir::NamedTensors expected = ir::interpret(graph.module, inputs);
  for (const char* order : {"", "PARTITA_TWIN_ORDER=reverse"}) {
    EXPECT_TRUE(areCloseGradients(compiled.run(inputs, order), expected));
  }
}

TEST_P(Sharing, EqualKernelsAreOneLaunchUnlessOneNeedsAnother) {
  for (int each = 0; each < 40; ++each) output(b.softmax(input({3, 50}), {1}));
  if (isCuda()) EXPECT_EQ(summary().launches, 2);
  mlir::Value x = input({9, 9});
  for (int each = 0; each < 3; ++each) output(x = b.cumsum(x, 1));
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options()));
}

TEST_P(Sharing, ProductsOfOneOperandAreOneCall) {
  const mlir::Value x = input({5, 24});
  const auto weight = [&](const Shape& shape) {
    return b.constant(randomTensor(DType::F32, shape, random));
  };
  for (const bool hasInnerFirst : {false, true}) {
    for (const int64_t width : {16, 7, 40}) {
      const mlir::Value product = hasInnerFirst ? b.dot("ik,kj->ij", x, weight({24, width}))
                                                : b.dot("ik,jk->ij", x, weight({width, 24}));
      output(b.elementwise(Function::Tanh,
                           {b.elementwise(Function::Add, {product, weight({width})})}));
    }
  }
  EXPECT_EQ(llvm::StringRef(source(GetParam())).count("step.matmul"), 2);
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options()));
}

}  // namespace
}  // namespace partita::testing
