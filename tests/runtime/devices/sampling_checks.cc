#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <span>

#include "base/support/error.h"
#include "runtime/kernels/math.h"
#include "tests/runtime/devices/check.h"

namespace partita::selftest {
namespace {

struct Case {
  const char* name;
  DType type;
  int64_t vocabulary, pitch;
  int64_t shift = 0;
  bool isRestricted = false;
};

constexpr Case kCases[] = {{"one token", DType::F32, 1, 1},
                           {"less than a vector", DType::BF16, 5, 5, 1},
                           {"rows at every alignment", DType::F16, 211, 211, 3},
                           {"padded rows", DType::F32, 4099, 4104},
                           {"a large vocabulary with ties", DType::BF16, 20001, 20001},
                           {"penalties and bans", DType::BF16, 211, 211, 1, true}};

// The key is set for each run.
constexpr runtime::Draw kDraws[] = {
    {0, 0, 0, 0},        {0, 1, 1, 0},     {0, 0.5F, 1, 4},
    {0, 0.25F, 0.3F, 0}, {0, 2, 0.9F, 50}, {0, 0.1F, 0.5F, 3},
    {0, 0.1F, 0, 0},     {0, 1e30F, 1, 0}, {0, 0.5F, 0.9F, 0, 0.4F}};
constexpr int64_t kRows = std::size(kDraws);

// It sorts the row and filters it, as transformers does.
int64_t tokenOf(std::span<const double> logits, const runtime::Draw& draw) {
  const auto likeliest = std::ranges::max_element(logits);
  if (draw.inverseTemperature == 0) return likeliest - logits.begin();
  const auto scaled = [&](double logit) { return (logit - *likeliest) * draw.inverseTemperature; };
  std::vector<double> kept(logits.begin(), logits.end());
  std::ranges::sort(kept, std::greater());
  if (draw.topK > 0 && draw.topK < std::ssize(kept)) {
    std::erase_if(kept, [last = kept[draw.topK - 1]](double logit) { return logit < last; });
  }
  double total = 0, sum = 0, least = 0;
  for (const double logit : kept) total += std::exp(scaled(logit));
  for (const double logit : kept) {
    least = logit;
    sum += std::exp(scaled(logit));
    if (draw.topP < 1 && sum >= draw.topP * total) break;
  }
  std::vector<double> scores(logits.size(), -INFINITY);
  for (int64_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < least || std::exp(scaled(logits[token])) < draw.minP) continue;
    const double uniform = 1 - (kernels::hashed(draw.noiseKey, token) + 0.5) / 0x1p31;
    scores[token] = scaled(logits[token]) - std::log(-std::log(uniform));
  }
  return std::ranges::max_element(scores) - scores.begin();
}

// Set 1 holds half of the tokens, and set 2 a quarter, in no pattern.
bool isInSet(int64_t set, int64_t token) { return kernels::hashed(set, token) % (2 * set) == 0; }

// Rows take turns to have nothing, a penalty, bans, and both.
runtime::RowRestriction restrictionOf(int64_t row) {
  return {row < 4 ? 1.3F : 0.7F, row % 2 == 1 ? 1 : 0, row % 4 >= 2 ? 2 : 0};
}

void applyRestriction(std::span<double> logits, const runtime::RowRestriction& restriction) {
  for (int64_t token = 0; token < std::ssize(logits); ++token) {
    double& logit = logits[token];
    if (restriction.penalized != 0 && isInSet(1, token))
      logit *= logit < 0 ? restriction.penalty : 1 / restriction.penalty;
    if (restriction.banned != 0 && isInSet(2, token))
      logit = -std::numeric_limits<double>::infinity();
  }
}

runtime::Restrictions uploadRestrictions(runtime::Device& device, int64_t vocabulary) {
  const auto uploaded = [&]<class T>(const std::vector<T>& values) {
    const auto bytes = static_cast<int64_t>(values.size() * sizeof(T));
    std::byte* onDevice = device.allocate(bytes);
    device.upload(onDevice, values.data(), bytes);
    return reinterpret_cast<const T*>(onDevice);
  };
  std::vector<runtime::RowRestriction> rows(kRows);
  for (int64_t row = 0; row < kRows; ++row) rows[row] = restrictionOf(row);
  const int64_t words = runtime::setWordsFor(vocabulary);
  std::vector<uint32_t> sets(2 * words);
  for (const int64_t set : {1, 2}) {
    for (int64_t token = 0; token < vocabulary; ++token) {
      sets[(set - 1) * words + token / 32] |= uint32_t{isInSet(set, token)} << token % 32;
    }
  }
  return {uploaded(rows), uploaded(sets)};
}

Check checkOf(runtime::Device& device, const Case& c) {
  const Array logits(device, c.type, kRows * c.pitch, c.shift);
  const Array out(device, DType::I32, kRows);
  std::byte* draws = device.allocate(sizeof(kDraws));
  const auto prepare = [=, &device](uint64_t seed) {
    std::vector<double> values = logits.randomize(seed, 4);
    std::mt19937_64 generator(seed);
    std::vector<runtime::Draw> chosen(std::begin(kDraws), std::end(kDraws));
    Wanted tokens;
    for (int64_t row = 0; row < kRows; ++row) {
      chosen[row].noiseKey = static_cast<int64_t>(generator());
      const std::span<double> ofRow = std::span(values).subspan(row * c.pitch, c.vocabulary);
      if (c.isRestricted) applyRestriction(ofRow, restrictionOf(row));
      tokens.emplace_back(tokenOf(ofRow, chosen[row]));
    }
    device.upload(draws, chosen.data(), sizeof(kDraws));
    return tokens;
  };
  const runtime::Restrictions restrictions =
      c.isRestricted ? uploadRestrictions(device, c.vocabulary) : runtime::Restrictions();
  const auto queue = [=, &device](runtime::Step&) {
    device.sample({c.type, kRows, c.vocabulary, c.pitch, logits.data(),
                   reinterpret_cast<const runtime::Draw*>(draws),
                   reinterpret_cast<int32_t*>(out.data()), restrictions});
    return true;
  };
  return {.name = concat("sampling: ", c.name), .out = out, .prepare = prepare, .queue = queue};
}

}  // namespace

std::vector<Check> samplingChecks(runtime::Device& device) {
  std::vector<Check> checks;
  for (const Case& c : kCases) checks.push_back(checkOf(device, c));
  return checks;
}

}  // namespace partita::selftest
