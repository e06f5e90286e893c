#include <cfloat>
#include <cmath>

#include "ir/ops/attention_factors.h"
#include "tests/passes/normalize/normalizing.h"

namespace partita::testing {
namespace {

// Two rows of three heads, as PyTorch lays them out.
struct Heads : Model {
  explicit Heads(int64_t positions = 6) : length(positions) {}

  Value heads(int64_t count = 3) {
    const Value flat = input({2, length, count * 4});
    return builder.transpose(builder.reshape(flat, {2, length, count, 4}), {0, 2, 1, 3});
  }
  Value scoresOf(Value query, Value key) {
    return builder.matmul(query, builder.transpose(key, {0, 1, 3, 2}));
  }
  Value scores() { return div(scoresOf(heads(), heads()), real(2)); }
  Value weightsOf(Value masked) { return builder.softmax(masked, {3}); }
  void finish(Value weights, Value values) {
    const Value mixed = builder.transpose(builder.matmul(weights, values), {0, 2, 1, 3});
    output(builder.reshape(mixed, {2, length, ir::shapeOf(values)[1] * 4}));
  }
  void attend(Value masked) { finish(weightsOf(masked), heads()); }

  Value i() { return builder.reshape(builder.iota(length), {length, 1}); }
  Value j() { return builder.iota(length); }
  Value isPast(int64_t ahead = 0) {
    return apply(Function::LessEqual, {j(), add(i(), integer(ahead))});
  }
  Value where(Value condition, Value kept, Value other) {
    return apply(Function::Select, {condition, kept, other});
  }
  // Integers of [2, 1, 1, length] that hide the second row's last two keys.
  Value padding() {
    Shape kept(2 * length, 1);
    kept.end()[-1] = kept.end()[-2] = 0;
    given["padding"] = ir::Tensor::ofIntegers(DType::I64, {2, length}, kept);
    return builder.reshape(builder.input("padding", {2, length}, DType::I64), {2, 1, 1, length});
  }

  // "causal 3 f32[2, 6]"
  std::string attention() const {
    auto op = first<ir::AttentionOp>();
    std::string summary = op.getCausal() ? concat("causal ", op.getWindow()) : "full";
    if (op->getNumOperands() < 4) return summary;
    const Value mask = op->getOperand(3);
    return concat(summary, " ", nameOf(ir::dtypeOf(mask)), toString(ir::shapeOf(mask)));
  }

  int64_t length;
};

TEST(Attention, TakesInScalesCastsAndTheGuard) {
  Heads m;
  const Value scores = m.scoresOf(m.mul(m.heads(), m.real(0.5)), m.div(m.heads(), m.real(4)));
  const Value weights = ir::Builder::name(m.weightsOf(m.mul(m.real(3), scores)), "softmax");
  const Value guarded = m.where(m.apply(Function::IsNan, {weights}), m.real(0), weights);
  m.finish(m.builder.cast(guarded, DType::F16), m.heads());
  ASSERT_TRUE(m.normalizes({}, 1e-3));
  EXPECT_EQ(m.census(), (Census{{"attention", 1}}));
  EXPECT_EQ(m.first<ir::AttentionOp>().getScale().convertToDouble(), 0.375);
  EXPECT_EQ(declaredShapesOf(m.named("softmax")),
            (std::vector<Shape>{{2, 3, 6, 4}, {2, 3, 4, 6}, {2, 3, 6, 4}}));
}

TEST(Attention, MakesRepeatedKeysAGroup) {
  for (const int64_t keyHeads : {1, 2}) {
    Heads m;
    const auto repeated = [&] {
      const Value own = m.builder.reshape(m.heads(keyHeads), {2, keyHeads, 1, 6, 4});
      return m.builder.reshape(m.builder.broadcast(own, {2, keyHeads, 3, 6, 4}),
                               {2, 3 * keyHeads, 6, 4});
    };
    const Value scores = m.scoresOf(m.heads(3 * keyHeads), repeated());
    m.finish(m.weightsOf(m.where(m.isPast(), scores, m.real(-HUGE_VAL))), repeated());
    ASSERT_TRUE(m.normalizes());
    EXPECT_EQ(m.census(), (Census{{"attention", 1}}));
    auto op = m.first<ir::AttentionOp>();
    EXPECT_EQ(ir::plainRule(op).sizeOf(ir::factorsOf(op).groups), 3);
    EXPECT_EQ(m.attention(), "causal 0");
  }
}

TEST(Attention, ScalesAMaskThatWasAddedFirst) {
  Heads m;
  m.attend(m.div(m.sub(m.scores(), m.input({3, 6, 6})), m.real(3)));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "full f32[3, 6, 6]");
}

TEST(Attention, ReadsAMaskWhoseKeysLieTogether) {
  Heads m;
  const Value bias = m.builder.transpose(m.input({6, 6, 3}), {2, 0, 1});
  for (int layer = 0; layer < 2; ++layer) m.attend(m.add(m.scores(), bias));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "full f32[3, 6, 6]");
  EXPECT_EQ(m.census(), (Census{{"attention", 2}, {"copy", 1}}));
}

TEST(Attention, TakesInKerasMaskWithItsRowsThatSeeNothing) {
  Heads m;
  const Value kept = m.apply(Function::Less, {m.j(), m.i()});
  const Value weights = m.weightsOf(m.where(kept, m.scores(), m.real(-1e9)));
  m.finish(m.where(kept, weights, m.real(0)), m.heads());
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.census(), (Census{{"attention", 1}}));
}

TEST(Attention, IsNotFoundWhereItWouldMeanSomethingElse) {
  const std::function<void(Heads&)> kOthers[] = {
      [](Heads& m) { m.finish(m.builder.softmax(m.scores(), {2}), m.heads()); },
      [](Heads& m) { m.finish(m.builder.softmax(m.scores(), {3}, true), m.heads()); },
      [](Heads& m) { m.attend(m.where(m.isPast(), m.scores(), m.real(-1))); },
      [](Heads& m) { m.attend(m.where(m.isPast(-1), m.scores(), m.real(-1e9))); },
      [](Heads& m) {
        m.finish(m.where(m.isPast(), m.weightsOf(m.scores()), m.real(0)), m.heads());
      },
      [](Heads& m) { m.attend(m.apply(Function::Tanh, {m.scores()})); },
      [](Heads& m) { m.attend(m.sub(m.input({6, 6}), m.scores())); },
      [](Heads& m) {
        const Value weights = m.weightsOf(m.scores());
        m.output(weights);
        m.finish(weights, m.heads());
      }};
  for (const auto& build : kOthers) {
    Heads m;
    build(m);
    ASSERT_TRUE(m.normalizes());
    EXPECT_EQ(countOps(m.module, "attention"), 0) << m.text();
  }
}

TEST(Attention, KeepsItsProductsIfOneIsPinnedOrFusingIsOff) {
  for (const bool isPinned : {true, false}) {
    Heads m;
    m.attend(ir::Builder::name(m.scoresOf(m.heads(), m.heads()), "scores"));
    if (isPinned) ir::addPin(m.module, "scores=((2,1,1,1),(2,1,1,1))");
    ASSERT_TRUE(m.normalizes({.fusedAttention = isPinned}));
    ASSERT_NE(m.named("scores"), nullptr);
    EXPECT_EQ(declaredShapesOf(m.named("scores")),
              (std::vector<Shape>{{2, 3, 6, 4}, {2, 3, 4, 6}}));
  }
}

// Small masks are folded first, and large ones read from their ops.
class Masks : public ::testing::TestWithParam<int64_t> {
 protected:
  std::string rows() const { return toString({2, GetParam()}); }
  std::string square() const { return toString({GetParam(), GetParam()}); }
  Value lowest() { return m.real(-FLT_MAX); }

  Heads m{GetParam()};
};

TEST_P(Masks, AWindowAndPaddingLeaveOnlyThePadding) {
  const Value isNear = m.apply(Function::Less, {m.sub(m.i(), m.j()), m.integer(3)});
  const Value kept = m.apply(
      Function::And,
      {m.apply(Function::And, {isNear, m.builder.cast(m.padding(), DType::Bool)}), m.isPast()});
  m.attend(m.add(m.scores(), m.where(kept, m.real(0), m.real(-HUGE_VAL))));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "causal 3 bool" + rows());
}

TEST_P(Masks, ASelectAndAnAddedMaskLeaveOnlyTheAddedOne) {
  const Value hidden = m.sub(m.real(1), m.builder.cast(m.padding(), DType::F32));
  const Value causal = m.where(m.apply(Function::Not, {m.isPast()}), m.real(-HUGE_VAL), m.scores());
  m.attend(m.add(causal, m.mul(hidden, lowest())));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "causal 0 f32" + rows());
}

TEST_P(Masks, AFiniteCausalMaskIsCausalBesideMildPadding) {
  const Value padding = m.where(m.builder.cast(m.padding(), DType::Bool), m.real(0), m.real(-1e4));
  m.attend(m.add(m.where(m.isPast(), m.scores(), lowest()), padding));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "causal 0 f32" + rows());
}

// As transformers 4 builds it. A query that is padding, as are all before it, sees every key.
TEST_P(Masks, AFiniteCausalMaskIsNotCausalBesideEqualPadding) {
  const Value isFuture = m.apply(Function::Less, {m.i(), m.j()});
  const Value causal = m.mul(lowest(), m.builder.cast(isFuture, DType::F32));
  const Value sum = m.add(causal, m.builder.cast(m.padding(), DType::F32));
  m.attend(
      m.add(m.scores(), m.where(m.apply(Function::Equal, {sum, m.real(0)}), lowest(), causal)));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "full f32" + toString({2, m.length, m.length}));
}

TEST_P(Masks, AStoredTriangleIsCausal) {
  ir::Tensor triangle = ir::Tensor::zeros(DType::F32, {80, 80});
  for (int64_t at = 0; at < triangle.size(); ++at)
    triangle.setReal(at, at % 80 > at / 80 ? -1e9 : 0);
  const Value rows = m.builder.slice(m.builder.constant(triangle), 0, 0, m.length);
  m.attend(m.add(m.scores(), m.builder.slice(rows, 1, 0, m.length)));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "causal 0");
}

TEST_P(Masks, ABiasByDistanceStaysBesideCausality) {
  const Value bias = m.builder.cast(m.sub(m.j(), m.i()), DType::F32);
  m.attend(m.where(m.isPast(), m.add(m.scores(), bias), lowest()));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "causal 0 f32" + square());
}

TEST_P(Masks, LookingOneAheadIsNotCausal) {
  m.attend(m.where(m.isPast(1), m.scores(), m.real(-HUGE_VAL)));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "full bool" + square());
}

TEST_P(Masks, APrefixThatAllMaySeeIsNotCausal) {
  const Value isPrefix = m.apply(Function::Less, {m.j(), m.integer(2)});
  m.attend(m.where(m.apply(Function::Or, {m.isPast(), isPrefix}), m.scores(), m.real(-HUGE_VAL)));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "full bool" + square());
}

TEST_P(Masks, AMildPenaltyIsNotCausal) {
  m.attend(m.add(m.scores(), m.where(m.isPast(), m.real(0), m.real(-5))));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "full f32" + square());
}

INSTANTIATE_TEST_SUITE_P(Lengths, Masks, ::testing::Values(6, 70));

TEST(Attention, FindsAWindowInASequenceTooLongToSquare) {
  Model m;
  constexpr int64_t kLength = 1 << 17;
  const Value x = m.builder.input("x", {kLength, 4}, DType::F32);
  const Value i = m.builder.reshape(m.builder.iota(kLength), {kLength, 1});
  const Value j = m.builder.iota(kLength);
  const Value kept =
      m.apply(Function::And, {m.apply(Function::LessEqual, {j, i}),
                              m.apply(Function::Less, {m.sub(i, m.integer(4096)), j})});
  m.output(m.builder.attention({.equation = "id,jd,je,ij->ie", .queries = "i"}, {x, x, x, kept}));
  m.normalize();
  EXPECT_EQ(m.census(), (Census{{"attention", 1}}));
  EXPECT_EQ(m.first<ir::AttentionOp>().getWindow(), 4096);
}

TEST(Attention, StaysCausalOverACutSequence) {
  Heads m;
  const Value query = m.heads();
  m.output(m.builder.reshape(query, {2, 3, 3, 2, 4}));
  m.attend(m.where(m.isPast(), m.scoresOf(query, m.heads()), m.real(-HUGE_VAL)));
  ASSERT_TRUE(m.normalizes());
  EXPECT_EQ(m.attention(), "causal 0");
}

// The raw products are 65,536 and, for one key, 65,540. Neither 16-bit type tells those apart.
TEST(Attention, KeepsItsScoresInF32WhenItIsNotFused) {
  const ir::Tensor expected = ir::Tensor::ofReals(DType::F32, {1, 1}, {1 / (1 + std::exp(-2))});
  for (const DType type : {DType::BF16, DType::F16}) {
    for (const bool isWrittenOut : {true, false}) {
      Model m;
      const auto given = [&](const Shape& shape, const std::vector<double>& values) {
        const Value input = m.input(shape);
        m.given[ir::nameOf(input.getDefiningOp())] = ir::Tensor::ofReals(DType::F32, shape, values);
        return input;
      };
      const Value query = given({1, 2}, {256, 2}), keys = given({2, 2}, {256, 0, 256, 2});
      const Value values = given({2, 1}, {0, 1});
      if (isWrittenOut) {
        const Value scores = m.mul(m.builder.dot("id,jd->ij", query, keys), m.real(0.5));
        m.output(m.builder.matmul(m.builder.dropout(m.builder.softmax(scores, {1}), 0.1), values));
      } else {
        m.output(m.builder.attention({.equation = "id,jd,je->ie", .queries = "i", .scale = 0.5},
                                     {query, keys, values}));
      }
      m.normalize({.dtype = type, .fusedAttention = false});
      EXPECT_TRUE(areClose(ir::interpret(m.module, m.given), {{"y0", expected}}, 0.01));
    }
  }
}

TEST(Attention, ARowMaskedByTheLowestFloatStaysFiniteIn16Bits) {
  for (const DType type : {DType::BF16, DType::F16}) {
    for (const bool isFused : {true, false}) {
      Heads m;
      m.attend(m.add(m.scores(), m.builder.input("mask", {2, 1, 1, 6}, DType::F32)));
      m.given["mask"] = ir::Tensor::ofReals(DType::F32, {12}, std::vector<double>(12, -FLT_MAX));
      EXPECT_TRUE(m.normalizes({.dtype = type, .fusedAttention = isFused}, 0.02));
    }
  }
}

}  // namespace
}  // namespace partita::testing
