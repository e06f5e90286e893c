// Simplifying, folding and slicing gathers.

#include "gmock/gmock.h"

#include "tests/passes/normalize/normalizing.h"

namespace partita::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

::testing::AssertionResult simplifies(Model& model) {
  return model.keepsValues({passes::createRefineDimensions, passes::createSimplify}, 0);
}

TEST(Simplify, FoldsATransposeIntoAProductThatKeepsItsNameAndDimensions) {
  Model m;
  const Value weight = m.builder.transpose(m.parameter({5, 3}), {1, 0});
  m.output(ir::Builder::name(m.builder.matmul(m.input({4, 3}), weight), "product"));
  ASSERT_TRUE(simplifies(m));
  EXPECT_EQ(m.census(), (Census{{"dot", 1}}));
  EXPECT_EQ(declaredShapesOf(m.named("product")), (std::vector<Shape>{{4, 3}, {3, 5}}));
}

TEST(Simplify, CancelsTransposesAcrossOtherOps) {
  Model m;
  const Value turned = m.builder.transpose(m.input({2, 3, 4}), {2, 0, 1});
  m.output(m.builder.transpose(m.apply(Function::Relu, {turned}), {1, 2, 0}));
  ASSERT_TRUE(simplifies(m));
  EXPECT_EQ(m.census(), (Census{{"relu", 1}}));
}

TEST(Simplify, ComputesOnABroadcastOnlyOnce) {
  Model m;
  const Value wide = m.builder.broadcast(m.input({2, 1, 5}), {2, 4, 5});
  const Value powers = m.apply(Function::Exp, {m.sub(m.real(1), wide)});
  m.output(m.add(powers, m.input({2, 4, 5})));
  ASSERT_TRUE(simplifies(m));
  EXPECT_EQ(m.census(), (Census{{"sub", 1}, {"exp", 1}, {"add", 1}}));
  EXPECT_EQ(ir::shapeOf(powers), (Shape{2, 5}));
}

TEST(Simplify, KeepsABroadcastThatIsSummedOver) {
  Model m;
  const Value wide = m.builder.broadcast(m.input({2, 1}), {2, 4});
  m.output(m.builder.reduce(ir::Combiner::Sum, wide, {1}));
  m.output(m.builder.matmul(wide, m.parameter({4, 3})));
  m.output(m.builder.softmax(wide, {1}));
  ASSERT_TRUE(simplifies(m));
  EXPECT_EQ(countOps(m.module, "copy"), 1);
}

TEST(Simplify, RemovesWhatChangesNothing) {
  Model m;
  const Value ones = m.builder.constant(ir::Tensor::ofReals(DType::F32, {3}, {1, 1, 1}));
  const Value x = m.div(m.add(m.real(0), m.mul(m.input({2, 3}), ones)), m.real(1));
  m.output(m.apply(Function::Select, {m.builder.scalar(0, DType::Bool), m.input({2, 3}), x}));
  const Value flags = m.input({3}, DType::Bool);
  const Value twice = m.apply(Function::Not, {m.apply(Function::Not, {flags})});
  const Value back = m.builder.cast(m.builder.cast(twice, DType::I64), DType::Bool);
  m.output(m.apply(Function::And, {m.builder.scalar(1, DType::Bool), back}));
  ASSERT_TRUE(simplifies(m));
  EXPECT_EQ(m.census(), Census{});
}

TEST(Simplify, KeepsWhatOnlyLooksLikeAnIdentity) {
  Model m;
  const Value x = m.input({6});
  m.output(m.sub(m.real(0), x));
  m.output(m.div(m.real(1), x));
  m.output(m.builder.cast(m.builder.cast(x, DType::I32), DType::F32));
  m.output(m.builder.cast(m.builder.cast(x, DType::BF16), DType::F32));
  m.output(m.apply(Function::And, {m.input({6}, DType::I64), m.integer(1)}));
  const Census before = m.census();
  ASSERT_TRUE(simplifies(m));
  EXPECT_EQ(m.census(), before);
}

TEST(Simplify, MergesEqualOpsButNotProducts) {
  Model m;
  const Value x = m.input({3, 3});
  const Value weight = m.parameter({3, 3});
  for (const char* name : {"first", "second"}) {
    m.output(ir::Builder::name(m.builder.matmul(m.add(x, m.real(2)), weight), name));
  }
  m.output(m.add(m.builder.transpose(x, {1, 0}), weight));
  m.output(m.add(x, weight));
  ASSERT_TRUE(simplifies(m));
  EXPECT_EQ(countOps(m.module, "add"), 3);
  EXPECT_NE(m.named("first"), nullptr);
  EXPECT_NE(m.named("second"), nullptr);
}

TEST(Simplify, SparesTheOpsThatTheModelPins) {
  Model m;
  const Value x = m.input({2, 4});
  m.output(m.apply(Function::Relu, {x}));
  m.output(ir::Builder::name(m.apply(Function::Relu, {x}), "again"));
  m.output(m.add(ir::Builder::name(m.builder.reshape(x, {8}), "flat"), m.real(3)));
  const Value same = ir::Builder::name(m.mul(x, m.real(1)), "same");
  same.getDefiningOp()->setAttr(ir::kShardAttr, mlir::StringAttr::get(&*m.context, "((2,1),())"));
  m.output(same);
  ir::addPin(m.module, "again=((2,1))");
  ir::addPin(m.module, "flat=((2,1))");
  ASSERT_TRUE(m.normalizes());
  for (const char* name : {"again", "flat", "same"}) {
    ASSERT_NE(m.named(name), nullptr) << name;
    EXPECT_EQ(declaredShapesOf(m.named(name))[0], (Shape{2, 4}));
  }
}

TEST(Gathers, WithEvenlySpacedIndicesBecomeSlices) {
  Model m;
  const Value table = m.parameter({20, 3});
  m.output(m.builder.take(table, m.add(m.builder.iota(7), m.integer(2)), 0, false));
  m.output(m.builder.take(table, m.integers({3}, {-1, -4, -7}), 0, true));
  m.output(m.builder.take(table, m.integers({2, 3}, {1, 3, 5, 2, 4, 6}), 0, false));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.census(), (Census{{"slice", 3}}));
}

TEST(Gathers, WithOtherIndicesStay) {
  Model m;
  const Value table = m.parameter({20, 3});
  m.output(m.builder.take(table, m.integers({3}, {1, 2, 4}), 0, false));
  m.output(m.builder.take(table, m.integers({3}, {-1, 0, 1}), 0, true));
  m.output(m.builder.take(table, m.integers({2, 2}, {0, 1, 5, 6}), 0, false));
  m.output(m.builder.gather("ab,b->b", table, m.builder.iota(3), false));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.census(), (Census{{"gather", 4}}));
}

TEST(Gathers, OfEveryElementVanishAtAnySize) {
  constexpr int64_t kSize = 1 << 16;
  Model m;
  const Value mask = m.builder.input("mask", {kSize, kSize}, DType::Bool);
  const Value rows = m.builder.reshape(m.builder.iota(kSize), {kSize, 1});
  const Value indices = m.add(m.mul(rows, m.integer(kSize)), m.builder.iota(kSize));
  m.output(m.builder.take(m.builder.reshape(mask, {kSize * kSize}), indices, 0, true));
  m.normalize();
  EXPECT_EQ(m.census(), Census{});
}

TEST(Gathers, PastTheEndAreRefusedWithTheSizeAndTheIndex) {
  Model positions;
  const Value table = positions.parameter({64, 3});
  positions.output(ir::Builder::name(
      positions.builder.take(table, positions.builder.iota(100), 0, true), "wpe"));
  EXPECT_THAT(positions.refusal(),
              AllOf(HasSubstr("wpe"), HasSubstr("index 99"), HasSubstr("64 entries")));

  Model uneven;
  uneven.output(
      uneven.builder.take(uneven.parameter({5}), uneven.integers({3}, {0, -2, 1}), 0, false));
  EXPECT_THAT(uneven.refusal(), AllOf(HasSubstr("index -2"), HasSubstr("5 entries")));
}

TEST(Fold, LeavesLargeComparisonsAsOpsUnlessTheyHaveOneAnswer) {
  Model m;
  const Value j = m.builder.iota(100);
  const Value i = m.builder.reshape(m.builder.iota(100), {100, 1});
  m.output(m.apply(Function::LessEqual, {j, i}));
  m.output(m.apply(Function::Equal, {j, i}));
  m.output(m.apply(Function::Less, {j, m.add(i, m.integer(100))}));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.census(), (Census{{"lessequal", 1}, {"equal", 1}, {"copy", 1}}));
}

}  // namespace
}  // namespace partita::testing
