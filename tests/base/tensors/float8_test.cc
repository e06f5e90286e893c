#include "base/tensors/float8.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

namespace partita {
namespace {

// From the formats' definition. `last` is the code of the largest number.
template <class Code>
void expectTheFormat(int mantissaBits, int bias, int last) {
  const auto valueOf = [&](int code) {
    const int exponent = code >> mantissaBits, unit = 1 << mantissaBits;
    const int digits = code % unit + (exponent == 0 ? 0 : unit);
    return std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - bias - mantissaBits);
  };
  const auto read = [](int code) {
    return static_cast<float>(std::bit_cast<Code>(static_cast<uint8_t>(code)));
  };
  for (int code = 0; code <= last; ++code) {
    ASSERT_EQ(read(code), valueOf(code));
    ASSERT_EQ(read(code | 0x80), -valueOf(code));
    ASSERT_EQ(Code(-valueOf(code)).bits, code | 0x80);
    if (code == last) break;
    const float middle = (valueOf(code) + valueOf(code + 1)) / 2;
    ASSERT_EQ(Code(middle).bits, code + code % 2);
    ASSERT_EQ(Code(std::nextafter(middle, 0.0F)).bits, code);
    ASSERT_EQ(Code(std::nextafter(middle, INFINITY)).bits, code + 1);
  }
  EXPECT_EQ(valueOf(last), Code::kLargest);
  EXPECT_EQ(Code(1e30F).bits, last);
  EXPECT_EQ(Code(-INFINITY).bits, last | 0x80);
  EXPECT_TRUE(std::isnan(static_cast<float>(Code(NAN))));
}

TEST(Float8, E4M3RoundsToEvenAndSaturates) { expectTheFormat<Float8E4M3>(3, 7, 0x7e); }

TEST(Float8, E5M2RoundsToEvenAndSaturates) {
  expectTheFormat<Float8E5M2>(2, 15, 0x7b);
  EXPECT_EQ(static_cast<float>(std::bit_cast<Float8E5M2>(uint8_t{0xfc})), -INFINITY);
}

}  // namespace
}  // namespace partita
