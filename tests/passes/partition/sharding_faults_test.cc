// Faults of sharding that other systems have had, each under a forced layout.

#include <cmath>

#include "tests/passes/partition/support.h"

namespace partita::testing {
namespace {

using ir::Combiner;
using ir::Function;
using ir::Tensor;
using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;

class ShardingFault : public ::testing::Test {
 protected:
  mlir::Value input(const Tensor& tensor) {
    const std::string name = concat("in", inputs.size());
    inputs[name] = tensor;
    return builder.input(name, tensor.shape, tensor.type);
  }
  mlir::Value input(const Shape& shape, const std::vector<double>& values) {
    return input(Tensor::ofReals(DType::F32, shape, values));
  }
  mlir::Value randomInput(const Shape& shape) {
    return input(randomTensor(DType::F32, shape, random));
  }

  std::vector<double> run(mlir::Value value, const Shape& mesh) {
    const std::string name = concat("out", outputs++);
    builder.output(name, value, ir::dtypeOf(value));
    ir::setMesh(graph.module, {mesh});
    return runPartitioned(graph.module, inputs).at(name).reals();
  }

  Graph graph;
  ir::Builder& builder = graph.builder;
  ir::NamedTensors inputs;
  std::mt19937 random = seeded(7);
  int outputs = 0;
};

TEST_F(ShardingFault, SevenHeadsRunOnTwoThreeAndEightDevices) {
  const Shape shape{7, 5, 4};
  const mlir::Value out =
      builder.attention({"abd,acd,ace->abe", "b", 0.5, true},
                        {randomInput(shape), randomInput(shape), randomInput(shape)});
  const std::vector<double> expected = run(out, {});
  for (const int devices : {2, 3, 8}) {
    const Mesh mesh = meshFor(devices);
    EXPECT_EQ(run(split(out, {mesh.allAxes(), {}, {}, {}, {}}), mesh.sizes), expected);
  }
}

TEST_F(ShardingFault, TwoKeyValueHeadsRunOnFourDevices) {
  const mlir::Value out = builder.attention(
      {"abce,ade,adf->abcf", "c", 0.5, true},
      {randomInput({2, 4, 5, 3}), randomInput({2, 5, 3}), randomInput({2, 5, 3})});
  const std::vector<double> expected = run(out, {});
  EXPECT_EQ(run(split(out, {{0}, {1}, {}, {}, {}, {}}), {2, 2}), expected);
  EXPECT_EQ(run(split(out, {{0, 1}, {}, {}, {}, {}, {}}), {2, 2}), expected);
}

TEST_F(ShardingFault, PaddingNeverEntersAMean) {
  const mlir::Value sum = builder.reduce(Combiner::Sum, input(counting({3, 4})), {0, 1});
  const mlir::Value mean =
      builder.elementwise(Function::Div, {split(sum, {{0}, {}}), builder.scalar(12)});
  EXPECT_THAT(run(mean, {2}), ElementsAre(5.5));
}

TEST_F(ShardingFault, AnOddVocabularyGivesTheLogarithmOfItsSize) {
  const mlir::Value logits = input({1, 5}, {3, 3, 3, 3, 3});
  EXPECT_THAT(run(split(builder.softmax(logits, {1}, true), {{}, {0}}), {2}),
              Each(DoubleNear(-std::log(5), 1e-6)));
}

TEST_F(ShardingFault, FlatteningAnUnevenSplitKeepsTheOrder) {
  const mlir::Value x = held(input(counting({7, 5, 6})), {{0}, {}, {}});
  EXPECT_EQ(run(held(builder.reshape(x, {35, 6}), {{0}, {}}), {3}), counting({35, 6}).reals());
}

TEST_F(ShardingFault, ABiasIsAddedOnce) {
  const mlir::Value product = builder.matmul(input({2}, {1, 1}), input({2}, {2, 2}));
  EXPECT_THAT(
      run(builder.elementwise(Function::Add, {split(product, {{0}}), builder.scalar(10)}), {2}),
      ElementsAre(14));
}

TEST_F(ShardingFault, OrderDependentOpsSeeTheWholeOfASplitAxis) {
  const mlir::Value x = held(input({5}, {1, 7, 2, 7, 7}), {{0}});
  EXPECT_THAT(run(builder.cumsum(x, 0), {3}), ElementsAre(1, 8, 10, 17, 24));
  EXPECT_THAT(run(split(builder.argmax(x, 0, false, false), {{0}}), {3}), ElementsAre(1));
  EXPECT_THAT(run(split(builder.argmax(x, 0, false, true), {{0}}), {3}), ElementsAre(4));
  EXPECT_THAT(run(builder.slice(x, 0, 2, 3), {3}), ElementsAre(2, 7, 7));
  EXPECT_THAT(run(held(builder.concatenate({x, held(input({2}, {8, 9}), {{0}})}, 0), {{0}}), {3}),
              ElementsAre(1, 7, 2, 7, 7, 8, 9));
}

TEST_F(ShardingFault, RowsBecomeColumnsWithoutALargerBuffer) {
  const mlir::Value x = held(input(counting({16, 16})), {{0, 1, 2}, {}});
  Axes order{0, 1, 2};
  do {
    const mlir::Value y = split(builder.elementwise(Function::Abs, {x}), {{}, order});
    EXPECT_EQ(run(y, {2, 2, 2}), counting({16, 16}).reals());
  } while (std::ranges::next_permutation(order).found);
  partition(graph.module);
  for (mlir::Operation& op : ir::bodyOf(graph.module)) {
    for (mlir::Value result : op.getResults()) {
      EXPECT_EQ(elementCount(ir::largestLocalShapeOf(result)), 16 * 16 / 8);
    }
  }
}

TEST_F(ShardingFault, AWeightWithTwoSplitsIsStoredOnce) {
  inputs["weight"] = Tensor::ofReals(DType::F32, {2, 2}, {1, 2, 3, 4});
  const mlir::Value weight = held(builder.parameter({"weight", {2, 2}}), {{0}, {}});
  const mlir::Value once = split(builder.matmul(input({2}, {1, 1}), weight), {{0}, {}});
  EXPECT_THAT(run(split(builder.matmul(once, weight), {{}, {0}}), {2}), ElementsAre(22, 32));
  partition(graph.module);
  EXPECT_EQ(countOps(graph.module, "parameter"), 1);
}

TEST_F(ShardingFault, AFullyMaskedRowIsZero) {
  const mlir::Value mask = input(Tensor::ofIntegers(DType::Bool, {2, 2}, {0, 0, 0, 1}));
  const mlir::Value x = input({2, 2}, {1, 2, 3, 4});
  const mlir::Value out = builder.attention({"ac,bc,bd,ab->ad", "a"}, {x, x, x, mask});
  EXPECT_THAT(run(split(out, {{0}, {}, {}, {}}), {2}), ElementsAre(0, 0, 3, 4));
}

}  // namespace
}  // namespace partita::testing
