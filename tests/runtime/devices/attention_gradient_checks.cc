#include <algorithm>
#include <array>
#include <cmath>

#include "base/layout/shape.h"
#include "base/support/error.h"
#include "tests/runtime/devices/attention_cases.h"
#include "tests/runtime/devices/routes.h"

namespace partita::selftest {
namespace {

using runtime::Attention;

// The three gradients lie in one array, with other strides than the operands have.
struct Gradients {
  explicit Gradients(const AttentionCase& c) {
    const Order order = c.order == Order::HeadsFirst ? Order::PositionsFirst : Order::HeadsFirst;
    strides = {stridesOf(order, c.heads, c.groups, c.queries, c.valueWidth),
               stridesOf(order, c.heads, c.groups, c.queries, c.keyWidth),
               stridesOf(order, c.heads, 1, c.keys, c.keyWidth),
               stridesOf(order, c.heads, 1, c.keys, c.valueWidth)};
    counts = {c.batch * strides.query.batch, c.batch * strides.key.batch,
              c.batch * strides.value.batch};
    constexpr int64_t kGap = 64;
    for (int of = 1; of < 3; ++of) starts[of] = roundUp(starts[of - 1] + counts[of - 1] + 1, kGap);
  }

  runtime::AttentionGradientStrides strides;
  std::array<int64_t, 3> counts = {}, starts = {};
};

void addRow(const Attention& p, const Gradients& to, const AttentionValues& in,
            const std::vector<double>& upstream, int64_t head, int64_t i,
            std::vector<double>& sums) {
  const std::vector<double> weights = in.weights(p, head, i), out = in.result(p, head, i, weights);
  const double* gradient = upstream.data() + offsetOf(p, to.strides.out, head, i);
  const double* query = in.query.data() + offsetOf(p, p.query, head, i);
  double* ofQuery = sums.data() + offsetOf(p, to.strides.query, head, i);
  for (int64_t j = 0; j < p.keys; ++j) {
    if (weights[j] == 0) continue;
    const double* key = in.key.data() + offsetOf(p, p.key, head, j);
    const double* value = in.value.data() + offsetOf(p, p.value, head, j);
    double* ofKey = sums.data() + to.starts[1] + offsetOf(p, to.strides.key, head, j);
    double* ofValue = sums.data() + to.starts[2] + offsetOf(p, to.strides.value, head, j);
    const double kept = in.kept(p, head, i, j);
    double slope = 0;
    for (int64_t at = 0; at < p.valueWidth; ++at) {
      slope += p.scale * weights[j] * gradient[at] * (kept * value[at] - out[at]);
      ofValue[at] += kept * weights[j] * gradient[at];
    }
    if (p.softCap != 0) slope *= 1 - std::pow(in.score(p, head, i, j) / p.softCap, 2);
    for (int64_t at = 0; at < p.keyWidth; ++at) {
      ofQuery[at] += slope * key[at];
      ofKey[at] += slope * query[at];
    }
  }
}

Check checkOf(runtime::Device& device, const AttentionCase& c, const Route& route) {
  const AttentionArrays arrays(device, c);
  const Gradients to(c);
  const int64_t heads = c.batch * c.heads * c.groups;
  const Array upstream(device, c.type, c.batch * to.strides.out.batch, c.shift);
  const Array gradients(device, c.type, to.starts[2] + to.counts[2]);
  const Array statistics(device, DType::F32, heads * c.queries);
  const Array scratch(device, DType::F32, runtime::kAttentionScratchPerRow * statistics.count());
  const auto prepare = [=](uint64_t seed) {
    const AttentionValues in = arrays.randomize(seed);
    const std::vector<double> given = upstream.randomize(seed + 4, 1);
    for (const Array& unset : {arrays.out, statistics, scratch}) unset.mark();
    std::vector<double> sums(gradients.count());
    for (int64_t head = 0; head < heads; ++head) {
      for (int64_t i = 0; i < c.queries; ++i) addRow(arrays.problem, to, in, given, head, i, sums);
    }
    Wanted wanted(sums.size());
    for (int of = 0; of < 3; ++of) {
      std::copy_n(sums.begin() + to.starts[of], to.counts[of], wanted.begin() + to.starts[of]);
    }
    return wanted;
  };

  const auto gradient = [&](int of) {
    return gradients.data() + to.starts[of] * byteWidth(c.type);
  };
  AttentionRoundTrip trip{
      arrays.problem,    to.strides,          arrays.query.data(),
      arrays.key.data(), arrays.value.data(), arrays.biasOrNull(),
      upstream.data(),   arrays.out.data(),   gradient(0),
      gradient(1),       gradient(2),         reinterpret_cast<float*>(scratch.data())};
  trip.problem.statistics = reinterpret_cast<float*>(statistics.data());
  return {.name = concat("attention's gradient ", route.name, ": ", c.name),
          .out = gradients,
          .prepare = prepare,
          .queue = [=](runtime::Step& step) { return route.queue(step, trip); },
          .tolerance = c.type == DType::F32 ? 3e-5 : 2e-2,
          .mayBeRefused = route.isCudnnAlone && (c.mayBeRefused || c.groups == 0 || c.queries < 2)};
}

}  // namespace

std::vector<Check> attentionGradientChecks(runtime::Device& device) {
  std::vector<Check> checks;
  for (const Route& route : attentionRoutes()) {
    for (const AttentionCase& c : attentionCases()) {
      // A step hides such rows from cuDNN, which gets them wrong.
      if (route.isCudnnAlone && c.swampsRows()) continue;
      checks.push_back(checkOf(device, c, route));
    }
  }
  return checks;
}

}  // namespace partita::selftest
