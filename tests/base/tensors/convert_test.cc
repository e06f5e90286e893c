#include "base/tensors/convert.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <vector>

#include "base/tensors/half.h"

namespace partita {
namespace {

template <class T>
std::optional<int64_t> misfitIn(DType from, const std::vector<T>& values, DType to) {
  std::vector<int64_t> converted(values.size());
  return convertElements(from, values.data(), to, converted.data(), std::ssize(values));
}

// Every finite value keeps its bits, and the midpoint to the next goes to the even one.
template <class Half>
void expectRoundingToEven(uint16_t infinity) {
  const auto valueOf = [](int bits) {
    return static_cast<float>(std::bit_cast<Half>(static_cast<uint16_t>(bits)));
  };
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const float middle = valueOf(bits) + (valueOf(bits + 1) - valueOf(bits)) / 2;
    ASSERT_EQ(Half(-valueOf(bits)).bits, bits | 0x8000);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Half(INFINITY).bits, infinity);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::bit_cast<float>(0x7f800001U)))));
}

TEST(Half, RoundsToNearestWithTiesToEven) {
  EXPECT_EQ(Float16(1.0F).bits, 0x3c00);
  EXPECT_EQ(Float16(0x1p-24F).bits, 1);
  EXPECT_EQ(BFloat16(1.0F).bits, 0x3f80);
  expectRoundingToEven<Float16>(0x7c00);
  expectRoundingToEven<BFloat16>(0x7f80);
}

TEST(Convert, FindsTheFirstValueThatDoesNotFit) {
  EXPECT_EQ(misfitIn<int64_t>(DType::I64, {-2147483648, 2147483647, 2147483648}, DType::I32), 2);
  EXPECT_EQ(misfitIn<uint64_t>(DType::U64, {uint64_t{1} << 63}, DType::I64), 0);
  EXPECT_EQ(misfitIn<int8_t>(DType::I8, {0, 1, 2}, DType::Bool), 2);
  EXPECT_EQ(misfitIn<float>(DType::F32, {3, 0.5}, DType::I32), 1);
  EXPECT_EQ(misfitIn<float>(DType::F32, {NAN}, DType::I32), 0);
  EXPECT_EQ(misfitIn<float>(DType::F32, {65519, -INFINITY, NAN, 65520}, DType::F16), 3);
  EXPECT_EQ(misfitIn<double>(DType::F64, {1e38, 1e39}, DType::BF16), 1);
  std::vector<int64_t> many(3000);
  EXPECT_EQ(misfitIn(DType::I64, many, DType::U8), std::nullopt);
  many[2500] = many[2999] = -1;
  EXPECT_EQ(misfitIn(DType::I64, many, DType::U8), 2500);
}

TEST(Convert, KeepsLargeIntegersExact) {
  const uint64_t large = std::numeric_limits<int64_t>::max();
  int64_t converted = 0;
  EXPECT_EQ(convertElements(DType::U64, &large, DType::I64, &converted, 1), std::nullopt);
  EXPECT_EQ(elementToString(DType::I64, &converted, 0), "9223372036854775807");
}

TEST(Convert, MakesEveryTrueBoolOne) {
  const std::vector<uint8_t> stored = {0, 255, 2};
  std::vector<uint8_t> bools(3);
  EXPECT_EQ(convertElements(DType::Bool, stored.data(), DType::Bool, bools.data(), 3),
            std::nullopt);
  EXPECT_THAT(bools, testing::ElementsAre(0, 1, 1));
}

}  // namespace
}  // namespace partita
