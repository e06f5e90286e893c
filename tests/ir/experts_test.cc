// The ops of expert layers, against values worked out on paper.

#include "ir/builder/experts.h"

#include "base/support/error.h"
#include "ir/analysis/routed_values.h"
#include "tests/ir/support.h"

namespace partita::testing {
namespace {

using ir::Function;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Experts : public OnConstants {
 protected:
  // Of three experts. The second token names one twice.
  Value choices() { return constant({2, 2}, {2, 0, 1, 1}, DType::I64); }
};

TEST_F(Experts, TopKRanksNanFirstAndBreaksTiesByIndex) {
  EXPECT_THAT(valuesOf(ir::topK(builder, constant({2, 4}, {1, 5, 5, 7, 2, -1, kNan, 2}), 3)),
              are({3, 1, 2, 2, 0, 3}));
  EXPECT_THAT(valuesOf(ir::chosenMask(builder, choices(), 3)), are({1, 0, 1, 0, 1, 0}));
}

TEST_F(Experts, DispatchAndCombineKeepOnlyTheChosenPairs) {
  EXPECT_THAT(valuesOf(ir::dispatch(builder, "t,tk->et", constant({2}, {5, 7}), choices(), 3)),
              are({5, 0, 0, 7, 5, 0}));
  const Value pairs = constant({3, 2}, {1, kNan, 4, 8, 16, 32});
  EXPECT_THAT(valuesOf(ir::combine(builder, "et,tk->t", pairs, choices())), are({17, 8}));
  EXPECT_THAT(valuesOf(ir::combine(builder, "et,tk->e", pairs, choices())), are({1, 8, 16}));
}

TEST_F(Experts, AGroupedDotUsesEachTokensOwnWeights) {
  const Value x = constant({2, 2}, {1, 10, 100, 1000});
  EXPECT_THAT(valuesOf(ir::groupedDot(builder, "td,ed,tk->et", x, counting({3, 2}), choices())),
              are({10, 0, 0, 3200, 54, 0}));
  EXPECT_THAT(valuesOf(ir::groupedDot(builder, "td,ed,tk->t", x, counting({3, 2}), choices())),
              are({64, 3200}));
}

TEST_F(Experts, MisuseIsRefused) {
  const auto says = [](const char* text) { return ThrowsMessage<Error>(HasSubstr(text)); };
  EXPECT_THAT([&] { ir::topK(builder, counting({2, 3}), 4); }, says("cannot choose 4 of 3"));
  EXPECT_THAT([&] { ir::dispatch(builder, "te,tk->et", counting({2, 4}), choices(), 3); },
              says("is not for 3 experts"));
  EXPECT_THAT(
      [&] {
        ir::groupedDot(builder, "td,etd,tk->et", counting({2, 2}), counting({3, 2, 2}), choices());
      },
      says("must have none of the dimensions of the tokens"));
  EXPECT_THAT([&] { valuesOf(ir::dispatch(builder, "t,tk->et", counting({2}), choices(), 2)); },
              says("the index 2 is outside"));
}

TEST_F(Experts, AValueIsRoutedOnlyIfNothingReadsItsOtherPairs) {
  const Value chosen = choices();
  const Value rows = ir::dispatch(builder, "td,tk->etd", counting({2, 4}), chosen, 3);
  const auto grown = [&] { return builder.elementwise(Function::Exp, {rows}); };
  const Value masked = grown(), summed = grown(), otherwiseMasked = grown();
  ir::combine(builder, "etd,tk->td", masked, chosen);
  ir::combine(builder, "etd,tk->td", summed, chosen);
  builder.reduce(ir::Combiner::Sum, summed, {0});
  ir::combine(builder, "etd,tk->td", otherwiseMasked, ir::topK(builder, counting({2, 3}), 2));

  const ir::RoutedValues routed(graph.module);
  ASSERT_NE(routed.of(rows), nullptr);
  ASSERT_NE(routed.of(masked), nullptr);
  EXPECT_EQ(routed.of(summed), nullptr);
  EXPECT_EQ(routed.of(otherwiseMasked), nullptr);
  EXPECT_EQ(routed.of(masked)->mostElementsAt({3, 2, 4}), 2 * 2 * 4);
  EXPECT_EQ(routed.of(masked)->mostElementsAt({1, 2, 4}), 2 * 1 * 4);
}

}  // namespace
}  // namespace partita::testing
