#include "strategy/plan/pin.h"

#include "tests/strategy/refusals.h"

namespace partita {
namespace {

TEST(Pin, AllSpellingsMeanTheSame) {
  for (const char* text : {"a=((2,1),(1,4))", " a = ( (2, 1), (1, 4), ) ", "a=[[2, 1], [1, 4]]",
                           "a=([2,1,],\n(1,4))"}) {
    const Pin pin = parsePin(text, "--shard");
    EXPECT_EQ(pin.name, "a");
    EXPECT_EQ(pin.tuples, Tuples({{2, 1}, {1, 4}}));
  }
  EXPECT_EQ(parsePin("a=b=(2,1)", "--shard").name, "a=b");
  EXPECT_EQ(parsePin("a=b=(2,1)", "--shard").tuples, Tuples({{2, 1}}));
}

TEST(Pin, WhatIsPrintedReadsBack) {
  EXPECT_EQ(toString(Tuples{{2, 1}, {4}, {}}), "((2,1),(4,),())");
  for (const Tuples& tuples : {Tuples{{2, 1}, {4}, {}}, Tuples{Shape{8}}, Tuples{Shape{}}}) {
    EXPECT_EQ(parseTuples(toString(tuples), ""), tuples);
  }
}

TEST(Pin, MalformedTextIsRefusedWithAnExample) {
  for (const char* text : {"", "a", "=((1,))", "a=", "a=2", "a=((2,1)", "a=((2,1)]", "a=((2 1))",
                           "a=((0,1))", "a=((-2,1))", "a=((2.5,1))", "a=((2,1)) x", "a=(((2)))",
                           "a=((,))", "a=((2),1)", "a=((99999999999999999999))"}) {
    EXPECT_THAT([&] { parsePin(text, "the origin"); },
                testing::isRefusedWith("the origin: ", "((2,1),(1,4))"))
        << text;
  }
}

TEST(Plan, SizesAndTimesHaveThreeDigits) {
  EXPECT_EQ(formatBytes(1023), "1023 B");
  EXPECT_EQ(formatBytes(1536), "1.50 KiB");
  EXPECT_EQ(formatBytes(int64_t{80} << 30), "80.0 GiB");
  EXPECT_EQ(formatSeconds(123.4e-6), "123 us");
  EXPECT_EQ(formatSeconds(0.0123), "12.3 ms");
}

}  // namespace
}  // namespace partita
