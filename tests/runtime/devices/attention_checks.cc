#include <algorithm>

#include "base/support/error.h"
#include "tests/runtime/devices/attention_cases.h"

namespace partita::selftest {
namespace {

Check checkOf(runtime::Device& device, const AttentionCase& c) {
  const AttentionArrays arrays(device, c);
  const runtime::Attention p = arrays.problem;
  const auto prepare = [=](uint64_t seed) {
    const AttentionValues in = arrays.randomize(seed);
    Wanted wanted(arrays.out.count());
    for (int64_t head = 0; head < p.batch * p.heads * p.groups; ++head) {
      for (int64_t i = 0; i < p.queries; ++i) {
        std::ranges::copy(in.result(p, head, i, in.weights(p, head, i)),
                          wanted.begin() + offsetOf(p, p.out, head, i));
      }
    }
    return wanted;
  };
  const auto queue = [=](runtime::Step& step) {
    return step.attention(p, arrays.query.data(), arrays.key.data(), arrays.value.data(),
                          arrays.biasOrNull(), arrays.out.data());
  };
  return {.name = concat("attention: ", c.name),
          .out = arrays.out,
          .prepare = prepare,
          .queue = queue,
          .tolerance = p.type == DType::F32 ? 3e-5 : 1e-2,
          .mayBeRefused = c.mayBeRefused};
}

}  // namespace

std::vector<Check> attentionChecks(runtime::Device& device) {
  std::vector<Check> checks;
  for (const AttentionCase& c : attentionCases()) {
    // cuDNN alone gives zeros there. The gradient's checks take these rows as a step does.
    if (c.bias != Bias::LowestOnWholeRows) checks.push_back(checkOf(device, c));
  }
  return checks;
}

}  // namespace partita::selftest
