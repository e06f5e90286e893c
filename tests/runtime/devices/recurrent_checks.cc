// The gradients that are wanted are finite differences of the plain forward pass.

#include <cmath>
#include <utility>

#include "base/support/error.h"
#include "tests/runtime/devices/check.h"
#include "tests/runtime/devices/sequence_routes.h"

namespace partita::selftest {
namespace {

using Doubles = std::vector<double>;

enum class Checked { States, OfProjections, OfInitial };

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

struct PlainLayer {
  Cell cell;
  kernels::Recurrence p;
  Doubles projections, weights, initial, bias, upstream;

  Doubles after(const Doubles& state, const double* x) const {
    const int64_t size = p.hidden;
    Doubles products = bias, next = state;
    products.resize(gatesOf(cell) * size);
    for (int64_t at = 0; at < std::ssize(weights); ++at)
      products[at / size] += weights[at] * state[at % size];
    for (int64_t unit = 0; unit < size; ++unit) {
      const auto sum = [&](int gate) {
        return x[gate * size + unit] + products[gate * size + unit];
      };
      if (cell == Cell::Lstm) {
        next[size + unit] =
            sigmoid(sum(1)) * state[size + unit] + sigmoid(sum(0)) * std::tanh(sum(2));
        next[unit] = sigmoid(sum(3)) * std::tanh(next[size + unit]);
      } else if (cell == Cell::Gru) {
        const double fresh =
            std::tanh(x[2 * size + unit] + sigmoid(sum(0)) * products[2 * size + unit]);
        next[unit] = std::lerp(fresh, state[unit], sigmoid(sum(1)));
      } else {
        next[unit] = cell == Cell::Tanh ? std::tanh(sum(0)) : std::max(sum(0), 0.0);
      }
    }
    return next;
  }

  Doubles states() const {
    const int64_t width = statesOf(cell) * p.hidden;
    Doubles all(upstream.size());
    for (int64_t sequence = 0; sequence < p.batch; ++sequence) {
      Doubles state(initial.begin() + sequence * width, initial.begin() + (sequence + 1) * width);
      for (int64_t taken = 0; taken < p.steps; ++taken) {
        const int64_t step = p.isReversed ? p.steps - 1 - taken : taken;
        const int64_t row = p.isBatchMajor ? sequence * p.steps + step : step * p.batch + sequence;
        state = after(state, &projections[row * gatesOf(cell) * p.hidden]);
        std::ranges::copy(state, all.begin() + row * width);
      }
    }
    return all;
  }

  Doubles gradientOf(Doubles& operand) {
    constexpr double kNudge = 1e-7;
    const Doubles before = states();
    Doubles gradient;
    for (double& value : operand) {
      const double kept = std::exchange(value, value + kNudge);
      const Doubles moved = states();
      value = kept;
      gradient.push_back(0);
      for (size_t at = 0; at < moved.size(); ++at)
        gradient.back() += (moved[at] - before[at]) / kNudge * upstream[at];
    }
    return gradient;
  }
};

Check checkOf(runtime::Device& device, const RecurrentRoute& route, kernels::Recurrence p,
              Checked checked) {
  p.type = route.type;
  const int64_t units = p.batch * p.steps * p.hidden, gates = gatesOf(route.cell),
                states = statesOf(route.cell);
  const bool trains = checked != Checked::States, isGru = route.cell == Cell::Gru;
  const auto typed = [&](int64_t count) { return Array(device, p.type, count); };
  const auto wide = [&](int64_t count) { return Array(device, DType::F32, count); };
  const Array projections = typed(units * gates), weights = typed(gates * p.hidden * p.hidden);
  const Array initial = wide(p.batch * states * p.hidden),
              bias = wide(isGru ? gates * p.hidden : 0);
  const Array out = typed(units * states), upstream = typed(units * states);
  const Array previous = typed(units), saved = wide(units * gates), kept = wide(units);
  const Array ofProjections = typed(units * gates), ofProducts = typed(units * gates),
              ofInitial = wide(initial.count());
  const Array scratch =
      wide(scratchOf(route.cell, p.batch, p.hidden) + cpuScratchOf(route.cell, p.batch, p.hidden));
  const auto prepare = [=](uint64_t seed) {
    PlainLayer layer{route.cell,
                     p,
                     projections.randomize(seed, 2),
                     weights.randomize(seed + 1, 1 / std::sqrt(p.hidden)),
                     initial.randomize(seed + 2, 1),
                     bias.randomize(seed + 3, 1),
                     upstream.randomize(seed + 4, 1)};
    const Doubles wanted =
        !trains
            ? layer.states()
            : layer.gradientOf(checked == Checked::OfInitial ? layer.initial : layer.projections);
    return Wanted(wanted.begin(), wanted.end());
  };
  const auto queue = [=](runtime::Step& step) {
    const auto floats = [](const Array& array, bool isGiven = true) {
      return isGiven ? reinterpret_cast<float*>(array.data()) : nullptr;
    };
    route.queue(step, p,
                {projections.data(), weights.data(), floats(initial), floats(bias, isGru),
                 out.data(), previous.data(), floats(saved, trains), floats(kept)},
                {floats(saved), weights.data(), upstream.data(), floats(kept), previous.data(),
                 ofProjections.data(), floats(ofInitial), ofProducts.data()},
                floats(scratch));
    return true;
  };
  return {.name = concat("recurrent: cell ", static_cast<int>(route.cell), " in ", nameOf(p.type),
                         ", ", p.batch, " x ", p.steps, " x ", p.hidden,
                         !trains                         ? ""
                         : checked == Checked::OfInitial ? ", the initial state's gradient"
                                                         : ", the projections' gradient"),
          .out = !trains                         ? out
                 : checked == Checked::OfInitial ? ofInitial
                                                 : ofProjections,
          .prepare = prepare,
          .queue = queue,
          .tolerance = p.type == DType::F32   ? 2e-5
                       : p.type == DType::F16 ? 2e-3
                                              : 2e-2};
}

}  // namespace

std::vector<Check> recurrentChecks(runtime::Device& device) {
  std::vector<Check> checks;
  for (const RecurrentRoute& route : recurrentRoutes()) {
    const auto add = [&](const kernels::Recurrence& problem, Checked checked) {
      checks.push_back(checkOf(device, route, problem, checked));
    };
    add({.batch = 13, .steps = 4, .hidden = 35, .isBatchMajor = true}, Checked::States);
    // On the CPU, threads share these weights out.
    add({.batch = 2,
         .steps = 2,
         .hidden = route.cell == Cell::Lstm ? 136 : 264,
         .isReversed = true},
        Checked::States);
    add({.batch = 2, .steps = 3, .hidden = 5, .isReversed = true, .isBatchMajor = true},
        Checked::OfProjections);
    add({.batch = 2, .steps = 3, .hidden = 18}, Checked::OfInitial);
    add({.batch = 0, .steps = 2, .hidden = 3}, Checked::OfInitial);
  }
  return checks;
}

}  // namespace partita::selftest
