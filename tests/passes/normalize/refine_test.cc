#include "tests/passes/normalize/normalizing.h"

namespace partita::testing {
namespace {

::testing::AssertionResult refines(Model& model) {
  return model.keepsValues({passes::createRefineDimensions}, 0);
}

TEST(Refine, GivesAFusedQkvWeightItsHeads) {
  Model m;
  const Value x = m.input({2, 5, 12});
  const Value weight = m.parameter({12, 36});
  const Value flat =
      ir::Builder::name(m.builder.matmul(m.builder.reshape(x, {10, 12}), weight), "qkv");
  const Value qkv = m.builder.reshape(flat, {2, 5, 36});
  for (int64_t part = 0; part < 3; ++part) {
    m.output(m.builder.reshape(m.builder.slice(qkv, 2, 12 * part, 12), {2, 5, 2, 6}));
  }
  ASSERT_TRUE(refines(m));
  EXPECT_EQ(m.census(), (Census{{"dot", 1}, {"slice", 3}}));
  EXPECT_EQ(ir::shapeOf(weight), (Shape{12, 3, 2, 6}));
  EXPECT_EQ(m.first<ir::ParameterOp>().getShape().vec(), (Shape{12, 36}));
  EXPECT_EQ(declaredShapesOf(m.named("qkv")), (std::vector<Shape>{{10, 12}, {12, 36}}));
  const ir::FactorRule rule = m.first<ir::SliceOp>().factorRule();
  EXPECT_EQ(ir::pick(rule.sizes, rule.ofKind(ir::FactorKind::Whole)), Shape{3});
}

TEST(Refine, CutsTheHalvesOfARotation) {
  Model m;
  const Value x = m.input({3, 8});
  const Value negated = m.apply(Function::Neg, {m.builder.slice(x, 1, 4, 4)});
  m.output(m.add(x, m.builder.concatenate({negated, m.builder.slice(x, 1, 0, 4)}, 1)));
  ASSERT_TRUE(refines(m));
  EXPECT_EQ(ir::shapeOf(x), (Shape{3, 2, 4}));
  const ir::FactorRule rule = m.first<ir::ConcatOp>().factorRule();
  EXPECT_EQ(rule.sizeOf(rule.ofKind(ir::FactorKind::Whole)), 2);
}

TEST(Refine, LetsThePairsOfAnInterleavedSlicePassThrough) {
  Model m;
  const Value x = m.input({10});
  m.output(m.builder.reshape(x, {5, 2}));
  m.output(m.builder.slice(x, 0, 1, 5, 2));
  ASSERT_TRUE(refines(m));
  const ir::FactorRule rule = m.first<ir::SliceOp>().factorRule();
  EXPECT_EQ(rule.sizeOf(rule.ofKind(ir::FactorKind::Whole)), 2);
}

TEST(Refine, LeavesTheSequenceWholeBesideSlicesAndPadding) {
  Model m;
  const Value x = m.input({2, 12, 3});
  const Value table = m.parameter({32, 3});
  const Value sum = m.add(x, m.builder.slice(table, 0, 0, 12));
  m.output(m.builder.slice(sum, 1, 0, 1));
  m.output(m.builder.slice(sum, 1, 6, 6));
  m.output(m.builder.concatenate({sum, m.builder.broadcast(m.real(0), {2, 4, 3})}, 1));
  ASSERT_TRUE(refines(m));
  EXPECT_EQ(ir::shapeOf(x), (Shape{2, 12, 3}));
  EXPECT_EQ(ir::shapeOf(table), (Shape{32, 3}));
}

TEST(Refine, KeepsOnlyTheConflictingPartOfAReshape) {
  Model m;
  m.output(m.builder.reshape(m.input({5, 2, 3, 7}), {15, 14}));
  ASSERT_TRUE(refines(m));
  const ir::FactorRule rule = m.first<ir::ReshapeOp>().factorRule();
  EXPECT_EQ(ir::pick(rule.sizes, rule.ofKind(ir::FactorKind::PassThrough)), (Shape{5, 7}));
}

TEST(Refine, KeepsOneOfTwoReshapesThatDisagree) {
  Model m;
  const Value x = m.input({12});
  m.output(m.builder.reshape(x, {3, 4}));
  m.output(m.builder.reshape(x, {4, 3}));
  ASSERT_TRUE(refines(m));
  EXPECT_EQ(m.census(), (Census{{"reshape", 1}}));
}

TEST(Refine, IgnoresAShapeThatIsOnlyPassedThrough) {
  Model m;
  m.output(m.builder.reshape(m.builder.reshape(m.input({7, 5, 6}), {6, 35}), {35, 6}));
  ASSERT_TRUE(refines(m));
  EXPECT_EQ(m.census(), Census{});
}

TEST(Refine, DropsUnitDimensionsButStillDeclaresThem) {
  Model m;
  const Value x = m.input({1, 4, 3});
  m.output(ir::Builder::name(m.builder.matmul(x, m.parameter({3, 1})), "product"));
  ASSERT_TRUE(refines(m));
  EXPECT_EQ(ir::shapeOf(x), (Shape{4, 3}));
  EXPECT_EQ(declaredShapesOf(m.named("product")), (std::vector<Shape>{{1, 4, 3}, {3, 1}}));
}

TEST(Refine, KeepsTheOrderThatPositionalOpsCountIn) {
  Model m;
  const Value x = m.input({2, 12});
  m.output(m.builder.reshape(x, {2, 3, 4}));
  m.output(m.builder.cumsum(x, 1));
  m.output(m.builder.argmax(x, 1, false, false));
  m.output(m.builder.take(x, m.input({5}, DType::I64, 12), 1, false));
  m.output(m.add(x, m.builder.cast(m.builder.iota(12), DType::F32)));
  ASSERT_TRUE(refines(m));
  EXPECT_EQ(ir::shapeOf(x), (Shape{2, 3, 4}));
}

}  // namespace
}  // namespace partita::testing
