#include "base/program/stacked_name.h"

#include "tests/base/tensors/tensors.h"

namespace partita {
namespace {

using testing::ElementsAre;

TEST(StackedNames, ListTheirMembersInTheOrderOfTheElements) {
  const StackedName stack = StackedName::of("experts.{0..1}.{w3,w1}.weight", {2, 2, 5, 7});
  EXPECT_THAT(stack.members(), ElementsAre("experts.0.w3.weight", "experts.0.w1.weight",
                                           "experts.1.w3.weight", "experts.1.w1.weight"));
  EXPECT_THAT(stack.memberShape(), ElementsAre(5, 7));
  EXPECT_EQ(StackedName::of("{0..11}", {12}).members().back(), "11");
  EXPECT_THAT(StackedName::of("e.{0..0}.w", {1, 3}).members(), ElementsAre("e.0.w"));
}

TEST(StackedNames, MustFitTheirShape) {
  for (const char* name :
       {"w", "e.{0..2}.w", "e.{1..2}.w", "e.{a,b,c}.w", "e.{a,a}.w", "e.{a,}.w", "e{0..1}.w",
        "e.{0..1}w", "e.{0..1", "e.{a.b,c}", "{0..1}.{a,b}.{c,d}"}) {
    EXPECT_FALSE(StackedName::parse(name, {2, 2})) << name;
  }
  EXPECT_THAT(refusalOf([] { StackedName::of("{0..2047}.{0..2047}", {2048, 2048}); }),
              mentions("{0..2047}", "at most 1048576"));
}

TEST(StackedNames, AreTakenByGlobsWhollyOrNotAtAll) {
  const std::string name = "e.{0..10}.{gate,up}.weight";
  const StackedName stack = StackedName::of(name, {11, 2, 3});
  const auto takes = [&](const std::vector<std::string>& globs) {
    return stack.areAll(stack.matchedBy(globs), "--freeze");
  };
  EXPECT_TRUE(takes({"e.*.weight"}));
  EXPECT_TRUE(takes({"*.gate.*", "*.up.*"}));
  EXPECT_TRUE(takes({name}));
  EXPECT_TRUE(takes({"*.{gate,up}.weight"}));
  EXPECT_FALSE(takes({"*.bias"}));
  EXPECT_FALSE(takes({}));
  // The first two match the stacked name too.
  EXPECT_THAT(refusalOf([&] { takes({"*up*"}); }),
              mentions("--freeze", "e.0.gate.weight and e.0.up.weight", name, "'e.*'"));
  EXPECT_THAT(refusalOf([&] { takes({"*10*"}); }), mentions("e.10.gate.weight"));
  EXPECT_THAT(refusalOf([&] { takes({"e.0.gate.weight"}); }), mentions("e.0.up.weight"));
}

}  // namespace
}  // namespace partita
