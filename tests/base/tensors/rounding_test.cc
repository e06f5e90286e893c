#include "base/tensors/rounding.h"

#include <cmath>
#include <random>

#include "gtest/gtest.h"

#include "base/tensors/float8.h"

namespace partita {
namespace {

using enum NarrowFormat;

std::vector<float> rounded(NarrowFormat format, const std::vector<float>& values) {
  const NarrowRows rows = narrowRowsOf(format, std::ssize(values));
  std::vector<uint8_t> row(rows.rowBytes(), 0xff);
  EXPECT_TRUE(roundRow(rows, values, row.data()));
  std::vector<float> result(rows.columns);
  for (int64_t at = 0; at < rows.columns; ++at) result[at] = rows.valueAt(row.data(), at);
  for (size_t at = values.size(); at < result.size(); ++at) EXPECT_EQ(result[at], 0) << at;
  result.resize(values.size());
  return result;
}

std::vector<float> normalValues(size_t count, float deviation, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

double relativeError(const std::vector<float>& have, const std::vector<float>& want) {
  double error = 0, size = 0;
  for (size_t at = 0; at < want.size(); ++at) {
    error += std::pow(have[at] - want[at], 2);
    size += std::pow(want[at], 2);
  }
  return std::sqrt(error / size);
}

TEST(NarrowLevels, AreThoseOfTheirSpecifications) {
  const std::vector<float> e2m1 = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (uint32_t code = 0; code < 16; ++code)
    EXPECT_EQ(e2m1Value(code), code < 8 ? e2m1[code] : -e2m1[code - 8]);
  for (uint32_t code = 0; code < 255; ++code) {
    EXPECT_EQ(e8m0Value(code), std::ldexp(1.0F, static_cast<int>(code) - 127));
    if (code != 0x7f) EXPECT_EQ(Float8E4M3(e4m3Value(code)).bits, code);
  }
  EXPECT_EQ(e4m3Value(0x7e), 448);
  EXPECT_EQ(e4m3Value(0x81), -0x1p-9F);
}

// Sixteen even levels without a zero point, scaled to each group's extreme, leave 0.086.
TEST(Rounding, LeavesLittleErrorAtAnyMagnitude) {
  for (const float deviation : {2e-4F, 0.02F, 3e3F}) {
    const std::vector<float> values = normalValues(8209, deviation, 1);
    for (const auto& [format, limit] :
         {std::pair(Int8, 0.011), {Fp8, 0.028}, {Int4, 0.079}, {Mxfp4, 0.12}}) {
      EXPECT_LT(relativeError(rounded(format, values), values), limit)
          << nameOf(format) << " " << deviation;
    }
  }
}

TEST(Rounding, GivesAOneSidedGroupAllSixteenLevels) {
  for (const float sign : {1.0F, -1.0F}) {
    std::vector<float> values(kNarrowGroup);
    for (size_t at = 0; at < values.size(); ++at) values[at] = sign * static_cast<float>(at % 16);
    EXPECT_LT(relativeError(rounded(Int4, values), values), 0.01);
  }
}

TEST(Rounding, KeepsAnOutlierFromTheOtherGroups) {
  std::vector<float> values = normalValues(2 * kNarrowGroup, 1, 2);
  const std::vector<float> before = rounded(Int4, values);
  values.back() = 1e4;
  const std::vector<float> after = rounded(Int4, values);
  EXPECT_TRUE(std::equal(before.begin(), before.begin() + kNarrowGroup, after.begin()));
}

TEST(Rounding, KeepsZerosAndRefusesWhatItCannotHold) {
  std::vector<uint8_t> row(256);
  for (const NarrowFormat format : {Int8, Int4, Fp8, Mxfp4}) {
    EXPECT_EQ(rounded(format, {0, 0, 0}), std::vector<float>(3));
    for (const float value : rounded(format, {1e-42F, -1e-44F})) EXPECT_LT(std::abs(value), 1e-37);
    for (const float bad : {NAN, INFINITY, -INFINITY})
      EXPECT_FALSE(roundRow(narrowRowsOf(format, 2), std::vector{1.0F, bad}, row.data()));
  }
  EXPECT_FALSE(roundRow(narrowRowsOf(Int4, 2), std::vector{1.0F, 1e7F}, row.data()));
}

}  // namespace
}  // namespace partita
