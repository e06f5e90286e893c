#include "tests/runtime/devices/expert_cases.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace partita::selftest {

Routed::Routed(runtime::Device& device, const RoutingCase& c)
    : table(device, DType::I32, c.routing.tableSize()),
      case_(c),
      choices_(device, DType::I64, c.routing.tokens * c.routing.slots) {}

std::vector<RoutedRow> Routed::draw(uint64_t seed) const {
  const auto [tokens, slots, experts] = case_.routing;
  std::mt19937_64 generator(seed);
  const auto happens = [&](double share) { return std::bernoulli_distribution(share)(generator); };
  std::vector<double> choices(choices_.count(), -1);
  for (double& choice : choices) {
    if (experts == 0 || happens(case_.elsewhere)) continue;
    const auto any = static_cast<int64_t>(generator() % experts);
    choice = static_cast<double>(happens(case_.inLastExpert) ? experts - 1
                                 : any % 3 == 0              ? std::min(any + 1, experts - 1)
                                                             : any);
  }
  choices_.set(choices);
  std::vector<RoutedRow> rows;
  for (int64_t expert = 0; expert < experts; ++expert) {
    for (int64_t token = 0; token < tokens; ++token) {
      const auto first = choices.begin() + token * slots;
      const int64_t slot = std::find(first, first + slots, static_cast<double>(expert)) - first;
      if (slot < slots) rows.push_back({expert, token, slot});
    }
  }
  return rows;
}

const int32_t* Routed::route(runtime::Step& step) const {
  auto* entries = reinterpret_cast<int32_t*>(table.data());
  step.experts().route(case_.routing, reinterpret_cast<const int64_t*>(choices_.data()), entries);
  return entries;
}

std::vector<double> randomizeRows(const Array& array, uint64_t seed, int64_t rows, int64_t width,
                                  int64_t pitch) {
  std::vector<double> values = array.randomize(seed, 1);
  for (int64_t at = 0; at < array.count(); ++at) {
    if (at >= rows * pitch || at % pitch >= width) values[at] = NAN;
  }
  array.set(values);
  return values;
}

double toleranceOfSum(DType type) {
  return type == DType::BF16 ? 4e-3 : type == DType::F16 ? 6e-4 : 5e-5;
}

}  // namespace partita::selftest
