// Long sums, sums down columns, and rows that end within a vector.

#include "gmock/gmock.h"

#include "ir/dialect/annotations.h"
#include "tests/backend/random_model.h"
#include "tests/runtime/core/process.h"

namespace partita::testing {
namespace {

using backend::Target;
using ir::Combiner;
using ir::Function;
using ::testing::HasSubstr;
using ::testing::Not;

struct Model : RandomModel {
  void addColumnSums() {
    output(b.reduce(Combiner::Sum, times(widened({520, 264}), widened({520, 1})), {0}));
    output(b.reduce(Combiner::Sum, b.elementwise(Function::Exp, {input({700, 101})}), {0}));
    output(b.reduce(Combiner::Sum, input({33001, 2}), {0}));
    output(b.reduce(Combiner::Max, input({3, 9, 61, 44}), {1, 2}));
    output(b.reduce(Combiner::Min, input({1100, 64}, DType::I64), {0}));
    output(b.reduce(Combiner::Sum, b.transpose(input({600, 12, 10}), {2, 1, 0}), {2}));
    output(b.reduce(Combiner::Sum, padded(300, 1031), {0}));
    output(b.softmax(input({300, 260}), {0}));
  }

  void addLongSums() {
    const mlir::Value x = widened({521, 264});
    output(b.reduce(Combiner::Sum, times(x, x), {0, 1}));
    output(b.reduce(Combiner::Sum, b.transpose(times(x, x), {1, 0}), {0, 1}));
    output(b.reduce(Combiner::Sum, input({131075}, DType::I32), {0}));
    output(b.reduce(Combiner::Max, padded(130, 1027), {0, 1}));
    output(b.argmax(input({2, 131073}), 1, false, true));
  }

  void addRowsWithTails() {
    for (const int64_t width : {257, 1003, 20001}) {
      const mlir::Value logits = padded(3, width);
      output(b.matmul(b.softmax(logits, {1}), input({width, 2})));
      output(b.matmul(times(logits, logits), input({width, 2})));
    }
    output(times(input({7, 43}), widened({7, 43})));
  }
};

class Reductions : public OnTarget, public Model {};
INSTANTIATE_TEST_SUITE_P(Both, Reductions, OnTarget::both(), OnTarget::name);

TEST_P(Reductions, GoDownColumns) {
  addColumnSums();
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 2e-5));
}

TEST_P(Reductions, CoverWholeTensors) {
  addLongSums();
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 2e-5));
}

TEST_P(Reductions, EndWithinAVector) {
  addRowsWithTails();
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 2e-5));
}

TEST_P(Reductions, EndWithinAVectorOfNarrowFloats) {
  for (const int64_t width : {257, 263, 1003}) {
    const mlir::Value logits = padded(3, width, DType::BF16);
    output(b.reduce(Combiner::Max, logits, {1}));
    output(b.matmul(input({4, 3}, DType::BF16), times(logits, logits)));
  }
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 1e-2));
}

TEST_P(Reductions, TakeUnevenAndEmptySlices) {
  ir::setMesh(graph.module, {{3}});
  const auto addSplit = [&](const Shape& shape, const std::vector<int64_t>& dims, int64_t split) {
    const mlir::Value sum =
        b.reduce(Combiner::Sum, b.elementwise(Function::Abs, {input(shape)}), dims);
    ir::Strategy strategy(shape.size());
    strategy[ir::factorMapOf(sum.getDefiningOp()).operands[0][split]] = {0};
    ir::setStrategy(sum.getDefiningOp(), strategy);
    output(sum);
  };
  addSplit({1001, 200}, {0}, 0);
  addSplit({300, 770}, {0}, 1);
  addSplit({2, 600, 112}, {0, 1}, 0);
  addSplit({2, 600, 112}, {1}, 0);
  addSplit({2, 131080}, {0, 1}, 0);
  addSplit({393217}, {0}, 0);
  addSplit({769}, {0}, 0);
  mlir::ModuleOp module = graph.module;
  for (ir::FactorOp op : ir::bodyOf(module).getOps<ir::FactorOp>()) {
    if (!ir::strategyOf(op)) ir::setStrategy(op, ir::Strategy(op.factorRule().sizes.size()));
  }
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 2e-5));
}

TEST(ReductionSpeed, ANormsGradientIsSummedInPartsWithWideLoads) {
  Model model;
  const auto stored = [&] {
    return model.b.cast(model.padded(4096, 768, DType::BF16), DType::F32);
  };
  model.output(model.b.reduce(Combiner::Sum, model.times(stored(), stored()), {0}));
  EXPECT_THAT(model.source(Target::Cuda), HasSubstr("columnReduce<32, 256>"));
  EXPECT_THAT(model.source(Target::Cuda), HasSubstr("loadVector<8>"));
  EXPECT_THAT(model.source(Target::Cpu), HasSubstr("i0 < 768; ++i0"));
}

TEST(ReductionSpeed, RowsThatFillTheGpuAreNotSplit) {
  Model model;
  model.output(model.b.softmax(model.padded(200, 50257), {1}));
  EXPECT_THAT(model.source(Target::Cuda), Not(HasSubstr("columnReduce")));
}

TEST(ReductionSpeed, PaddedRowsOfOddWidthAreLoadedAsVectors) {
  Model model;
  model.output(model.b.reduce(Combiner::Max, model.padded(200, 50257, DType::BF16), {1}));
  EXPECT_THAT(model.source(Target::Cuda), HasSubstr("loadVector<8>"));
}

TEST(Nvcc, BuildsSplitReductionsAndTails) {
  if (!std::filesystem::exists(PARTITA_NVCC)) GTEST_SKIP() << "Partita was built without CUDA";
  Model model;
  model.addColumnSums();
  model.addLongSums();
  model.addRowsWithTails();
  const Compiled compiled(model.graph.module, {.target = Target::Cuda});
  for (const char* helper : {"columnReduce<32, ", "columnReduce<1, ", "storeLanes("}) {
    EXPECT_THAT(compiled.source(), HasSubstr(helper));
  }
  const Outcome outcome =
      Process(compiled.folder(), {PARTITA_NVCC, "-std=c++20", "-arch=sm_90", "-I",
                                  PARTITA_SOURCE_DIR, "-cubin", "step.cu"})
          .wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

}  // namespace
}  // namespace partita::testing
