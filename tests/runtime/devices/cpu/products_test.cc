// Products that are too large for the checks that all devices share: several panels and threads.

#include <gtest/gtest.h>

#include <random>

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/cpu_convolutions.h"
#include "runtime/devices/cpu/threads.h"
#include "runtime/devices/cpu/weight_gradient.h"

namespace partita::runtime {
namespace {

// Small whole numbers, whose sums are exact in any order.
std::vector<float> wholeNumbers(int64_t count, std::mt19937& random) {
  std::vector<float> numbers(count);
  for (float& number : numbers) number = static_cast<float>(random() % 9) - 4;
  return numbers;
}

void expectExact(int64_t m, int64_t n, int64_t k, bool transposeA, bool transposeB) {
  constexpr int64_t kPadding = 256;
  Matmul p{DType::F32, 1, m, n, k, transposeA, transposeB};
  p.pitchA = (transposeA ? m : k) + kPadding;
  p.pitchB = (transposeB ? k : n) + kPadding;
  p.pitchOut = n + 1;
  std::mt19937 random(1);
  const std::vector<float> a = wholeNumbers((transposeA ? k : m) * p.pitchA, random);
  const std::vector<float> b = wholeNumbers((transposeB ? n : k) * p.pitchB, random);
  const std::vector<float> before = wholeNumbers(m * p.pitchOut, random);
  std::vector<float> want = before, scratch(kScratchFloats);
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t l = 0; l < k; ++l) {
        want[i * p.pitchOut + j] += a[transposeA ? l * p.pitchA + i : i * p.pitchA + l] *
                                    b[transposeB ? j * p.pitchB + l : l * p.pitchB + j];
      }
    }
  }
  for (const int threads : {1, 2, 5}) {
    const ThreadLimit limit(threads);
    std::vector<float> have = before;
    cpuMatmul(p, a.data(), b.data(), nullptr, have.data(), have.data(), scratch.data());
    EXPECT_TRUE(have == want) << m << " x " << n << " x " << k << " on " << threads << " threads";
  }
}

TEST(CpuMatmul, CrossesPanelsOnAnyThreads) {
  for (const bool transposeA : {false, true}) {
    for (const bool transposeB : {false, true}) {
      SCOPED_TRACE(concat(transposeA ? "T" : "N", transposeB ? "T" : "N"));
      expectExact(1031, 35, 9, transposeA, transposeB);
      expectExact(67, 261, 197, transposeA, transposeB);
      expectExact(1, 523, 401, transposeA, transposeB);
    }
  }
}

// With few channels, the device still asks oneDNN.
void expectAsTheLibrary(const Convolution& p) {
  ASSERT_FALSE(suitsWeightProducts(p));
  std::mt19937 random(2);
  const auto input = wholeNumbers(p.batch * p.windows.inputs() * p.groups * p.channels, random);
  const auto output = wholeNumbers(p.batch * p.windows.outputs() * p.groups * p.filters, random);
  const auto before = wholeNumbers(p.groups * p.filters * p.channels * p.windows.taps(), random);
  std::vector<float> want = before;
  CpuConvolutions().convolve(p, input.data(), output.data(), want.data());
  for (const int threads : {1, 2, 5}) {
    const ThreadLimit limit(threads);
    std::vector<float> have = before;
    multiplyForWeight(p, input.data(), output.data(), have.data());
    EXPECT_TRUE(have == want) << p.channels << " channels on " << threads << " threads";
  }
}

TEST(WeightProducts, GiveTheLibrarysGradientOnAnyThreads) {
  constexpr auto kWeight = Convolution::Gives::Weight;
  const WindowAxis same{11, 11, 3, 1, 1, 1}, strided{12, 6, 3, 2, 1, 1}, dilated{9, 8, 3, 1, 2, 3};
  expectAsTheLibrary({kWeight, DType::F32, 5, 1, 32, 40, {{{}, same, same}}});
  expectAsTheLibrary({kWeight, DType::F32, 5, 2, 37, 261, {{{}, strided, dilated}}, true});
  expectAsTheLibrary(
      {kWeight, DType::F32, 1, 1, 35, 33, {{strided, dilated, same}}, false, false, true});
}

}  // namespace
}  // namespace partita::runtime
