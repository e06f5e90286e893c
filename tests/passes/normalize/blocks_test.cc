#include "gmock/gmock.h"

#include "tests/passes/normalize/normalizing.h"

namespace partita::testing {
namespace {

using Kinds = std::vector<std::string>;
using ::testing::Each;
using ::testing::SizeIs;

Value project(Model& m, Value x) { return m.builder.matmul(x, m.parameter({4, 4})); }

::testing::AssertionResult findsBlocks(Model& m) {
  return m.keepsValues({passes::createFindBlocks}, 0);
}

TEST(Blocks, AreLinedUpHoweverTheModelOrderedThem) {
  Model m;
  Value x = m.input({2, 4});
  const Value side = m.input({4});
  Value shared;
  for (int layer = 0; layer < 5; ++layer) {
    Value gate;
    if (layer % 2 == 0) gate = m.apply(Function::Tanh, {x});
    const Value hidden = project(m, x);
    if (layer % 2 != 0) gate = m.apply(Function::Tanh, {x});
    if (layer == 0) shared = m.apply(Function::Sigmoid, {side});
    x = m.add(x, m.mul(m.mul(gate, shared), hidden));
    m.output(x);
  }
  m.output(project(m, x));
  ASSERT_TRUE(findsBlocks(m));
  EXPECT_THAT(blocksOf(m.module), SizeIs(5));
  EXPECT_THAT(blocksOf(m.module), Each(Kinds{"tanh", "parameter", "dot", "mul", "mul", "add"}));
  EXPECT_EQ(ir::blockOf(shared.getDefiningOp()), std::nullopt);
}

TEST(Blocks, MayAlternateOrShareTheirWeights) {
  Model m;
  Value x = m.input({2, 4});
  const Value weight = m.parameter({4, 4});
  for (int layer = 0; layer < 6; ++layer) {
    x = m.apply(layer % 2 == 0 ? Function::Tanh : Function::Relu, {m.builder.matmul(x, weight)});
  }
  m.output(x);
  ASSERT_TRUE(findsBlocks(m));
  EXPECT_THAT(blocksOf(m.module), SizeIs(3));
  EXPECT_THAT(blocksOf(m.module), Each(Kinds{"dot", "tanh", "dot", "relu"}));
}

TEST(Blocks, AreTheLayersAndNotTheRepeatsInsideOne) {
  Model m;
  Value x = m.input({2, 4});
  for (int layer = 0; layer < 126; ++layer) {
    x = m.apply(Function::Tanh, {m.add(x, project(m, project(m, project(m, x))))});
  }
  m.output(x);
  ASSERT_TRUE(findsBlocks(m));
  EXPECT_THAT(blocksOf(m.module), SizeIs(126));
}

TEST(Blocks, OfAnEncoderAndItsDecoderAreNumberedInTurn) {
  for (const auto& [encoders, decoders] : {std::pair{2, 5}, {9, 2}}) {
    Model m;
    Value memory = m.input({2, 4}), x = m.input({2, 4});
    for (int layer = 0; layer < encoders; ++layer)
      memory = m.apply(Function::Tanh, {project(m, memory)});
    for (int layer = 0; layer < decoders; ++layer) x = m.mul(x, project(m, memory));
    m.output(x);
    ASSERT_TRUE(findsBlocks(m));
    std::vector<Kinds> expected(encoders, {"parameter", "dot", "tanh"});
    expected.insert(expected.end(), decoders, {"parameter", "dot", "mul"});
    EXPECT_EQ(blocksOf(m.module), expected);
  }
}

TEST(Blocks, OfTwoTowersThatTakeTurnsAreSortedApart) {
  Model m;
  Value left = m.input({2, 4}), right = m.input({2, 4});
  for (int layer = 0; layer < 4; ++layer) {
    left = m.apply(Function::Tanh, {project(m, left)});
    if (layer < 3) right = m.apply(Function::Relu, {project(m, right)});
  }
  m.output(m.mul(left, right));
  ASSERT_TRUE(findsBlocks(m));
  std::vector<Kinds> expected(4, {"parameter", "dot", "tanh"});
  expected.insert(expected.end(), 3, {"parameter", "dot", "relu"});
  EXPECT_EQ(blocksOf(m.module), expected);
}

TEST(Blocks, OfStacksWhoseLayersBeginAlikeAreWholeLayers) {
  for (const auto& [dense, sparse] : {std::pair{2, 6}, {6, 2}}) {
    Model m;
    Value x = m.input({2, 4});
    for (int layer = 0; layer < dense + sparse; ++layer) {
      x = m.add(x, project(m, x));
      x = m.mul(x, m.apply(layer < dense ? Function::Tanh : Function::Relu, {x}));
    }
    m.output(x);
    ASSERT_TRUE(findsBlocks(m));
    std::vector<Kinds> expected(dense, {"parameter", "dot", "add", "tanh", "mul"});
    expected.insert(expected.end(), sparse, {"parameter", "dot", "add", "relu", "mul"});
    EXPECT_EQ(blocksOf(m.module), expected);
  }
}

TEST(Blocks, AreNotFoundWhereNothingRepeats) {
  Model m;
  m.output(project(m, m.apply(Function::Relu, {m.apply(Function::Relu, {m.input({2, 4})})})));
  ASSERT_TRUE(findsBlocks(m));
  EXPECT_THAT(blocksOf(m.module), SizeIs(0));
}

TEST(Normalize, RefusesAGraphThatHasBeenPlanned) {
  Model m;
  const Value product = project(m, m.input({2, 4}));
  ir::setStrategy(product.getDefiningOp(), ir::Strategy(3));
  m.output(product);
  EXPECT_THAT(m.refusal(), ::testing::HasSubstr("planned already"));
}

}  // namespace
}  // namespace partita::testing
