// tests/runtime/devices/sampling_checks.cc compares each device's kernel with a sort, token by
// token.

#include "runtime/core/sampling.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

namespace partita::runtime {
namespace {

using Floats = std::vector<float>;

int32_t sampleOnce(const Floats& logits, const Draw& draw) {
  int32_t token = 0;
  cpuSample({DType::F32, 1, std::ssize(logits), 0, logits.data(), &draw, &token});
  return token;
}

// Each count must be within 4.5 standard deviations, so a share of 0 allows none.
void expectShares(const Floats& probabilities, Draw draw, const std::vector<double>& weights) {
  constexpr int kDraws = 40000;
  Floats logits;
  for (const float probability : probabilities) logits.push_back(std::log(probability) - 3);
  std::vector<int> counts(logits.size());
  std::mt19937_64 generator(1);
  for (int at = 0; at < kDraws; ++at) {
    draw.noiseKey = static_cast<int64_t>(generator());
    ++counts.at(sampleOnce(logits, draw));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t token = 0; token < counts.size(); ++token) {
    const double share = weights[token] / total;
    EXPECT_NEAR(counts[token], share * kDraws, 4.5 * std::sqrt(kDraws * share * (1 - share)))
        << "token " << token;
  }
}

Floats uneven() { return {0.1F, 0.4F, 0, 0.05F, 0.25F, 0.2F}; }

TEST(Sampling, DrawsFromTheSoftmax) { expectShares(uneven(), {0, 1, 1}, {10, 40, 0, 5, 25, 20}); }

TEST(Sampling, HalfTheTemperatureSquaresTheProbabilities) {
  expectShares(uneven(), {0, 2, 1}, {100, 1600, 0, 25, 625, 400});
}

TEST(Sampling, TopKKeepsTheLikeliestAndThoseThatTie) {
  expectShares(uneven(), {0, 1, 1, 3}, {0, 40, 0, 0, 25, 20});
  expectShares({0.2F, 0.5F, 0.1F, 0.2F}, {0, 1, 1, 2}, {2, 5, 0, 2});
}

TEST(Sampling, TopPKeepsTheTokenThatCrossesIt) {
  expectShares(uneven(), {0, 1, 0.64F}, {0, 40, 0, 0, 25, 0});
  expectShares(uneven(), {0, 1, 0.66F}, {0, 40, 0, 0, 25, 20});
  expectShares(uneven(), {0, 1, 0}, {0, 1, 0, 0, 0, 0});
}

TEST(Sampling, TopPIsAShareOfWhatTemperatureAndTopKLeave) {
  // 65 of 85 is above 0.75, and 1600 of 2750 is above 0.55.
  expectShares(uneven(), {0, 1, 0.75F, 3}, {0, 40, 0, 0, 25, 0});
  expectShares(uneven(), {0, 2, 0.55F}, {0, 1, 0, 0, 0, 0});
}

TEST(Sampling, MinPIsAShareOfTheLikeliestAfterTheTemperature) {
  expectShares(uneven(), {0, 1, 1, 0, 0.3F}, {0, 40, 0, 0, 25, 20});
  expectShares(uneven(), {0, 2, 1, 0, 0.3F}, {0, 1600, 0, 0, 625, 0});
  // top_p comes first, so the tokens that min_p drops still count in its total.
  expectShares(uneven(), {0, 1, 0.7F, 0, 0.3F}, {0, 40, 0, 0, 25, 20});
}

TEST(Sampling, ALongTailGetsItsShare) {
  // One token has half the probability, and 5,000 share the rest.
  Floats logits(5001, 0);
  logits[0] = std::log(5000.0F);
  int firsts = 0;
  for (int64_t key = 0; key < 2000; ++key) firsts += sampleOnce(logits, {key, 1, 1}) == 0;
  EXPECT_NEAR(firsts, 1000, 100);
}

TEST(Sampling, GreedyTakesTheFirstOfEquals) {
  EXPECT_EQ(sampleOnce({-3, -1, -2, -1}, {}), 1);
  EXPECT_EQ(sampleOnce({-INFINITY, -0.0F, 0.0F}, {}), 1);
}

TEST(Sampling, LogitsThatAreNotFiniteGiveNoToken) {
  for (const Floats& logits : {Floats{1, NAN}, {-NAN, 1}, {1, INFINITY}, {-INFINITY, -INFINITY}}) {
    EXPECT_EQ(sampleOnce(logits, {}), kNoToken);
    EXPECT_EQ(sampleOnce(logits, {5, 1, 0.5F, 1}), kNoToken);
  }
}

}  // namespace
}  // namespace partita::runtime
