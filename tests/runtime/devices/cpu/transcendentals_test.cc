#include "runtime/kernels/transcendentals.h"

#include <gtest/gtest.h>

#include <bit>
#include <cfloat>
#include <cmath>

namespace partita::kernels {
namespace {

// In units of the last place, against the C library's function of doubles.
void expectWithin(double ulps, float (*function)(float), double (*reference)(double)) {
  std::vector<float> arguments;
  for (const float edge : {0.0F, FLT_TRUE_MIN, FLT_MIN, 0.625F, 0.7F, 1.0F, 4.0F, 87.4F, 88.72283F,
                           89.0F, 104.0F, FLT_MAX, INFINITY, NAN}) {
    for (const float x : {std::nextafter(edge, 0.0F), edge, std::nextafter(edge, INFINITY)})
      arguments.insert(arguments.end(), {x, -x});
  }
  constexpr uint64_t kPrimeStep = 20011;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += kPrimeStep)
    arguments.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));

  for (const float x : arguments) {
    const double exact = reference(x);
    const float have = function(x), want = static_cast<float>(exact);
    if (std::isnan(want)) {
      ASSERT_TRUE(std::isnan(have)) << x;
    } else if (std::isinf(want) || exact == 0) {
      ASSERT_EQ(std::bit_cast<uint32_t>(have), std::bit_cast<uint32_t>(want)) << x;
    } else {
      const double unit = std::ldexp(1.0, std::max(std::ilogb(exact), FLT_MIN_EXP - 1) - 23);
      ASSERT_LE(std::abs(have - exact), ulps * unit) << x;
    }
  }
}

TEST(Transcendentals, Exp) { expectWithin(2, fastExp, exp); }
TEST(Transcendentals, Expm1) { expectWithin(3, fastExpm1, expm1); }
TEST(Transcendentals, Log) { expectWithin(3, fastLog, log); }
TEST(Transcendentals, Log1p) { expectWithin(3, fastLog1p, log1p); }
TEST(Transcendentals, Tanh) { expectWithin(3, fastTanh, tanh); }
TEST(Transcendentals, Erf) { expectWithin(3, fastErf, erf); }
TEST(Transcendentals, Softplus) {
  expectWithin(3, softplus, [](double x) { return x > 40 ? x : log1p(exp(x)); });
}

}  // namespace
}  // namespace partita::kernels
