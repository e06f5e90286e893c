#include <array>
#include <cmath>

#include "base/support/error.h"
#include "runtime/core/convolution_calls.h"
#include "tests/runtime/devices/check.h"

namespace partita::selftest {
namespace {

using runtime::Convolution;
using runtime::Pool;

WindowAxis axis(int64_t input, int64_t taps, int64_t stride = 1, int64_t before = 0,
                int64_t after = 0, int64_t dilation = 1) {
  const int64_t room = before + input + after - (taps - 1) * dilation - 1;
  return {input, room / stride + 1, taps, stride, dilation, before};
}

Windows line(WindowAxis only) { return {{{}, {}, only}}; }
Windows image(WindowAxis down, WindowAxis across) { return {{{}, down, across}}; }

struct Tap {
  int64_t place, window, tap;
};

// By windows, and then by places.
std::vector<Tap> tapsOf(const Windows& windows, bool isAdaptive = false) {
  std::vector<Tap> taps;
  for (int64_t window = 0; window < windows.outputs(); ++window) {
    for (int64_t place = 0; place < windows.inputs(); ++place) {
      int64_t tap = 0, pitch = 1, restOfWindow = window, restOfPlace = place;
      bool isHeld = true;
      for (const WindowAxis& along : {windows.axes[2], windows.axes[1], windows.axes[0]}) {
        const int64_t o = restOfWindow % along.output, i = restOfPlace % along.input;
        const int64_t offset = i + along.pad - o * along.stride;
        isHeld &= isAdaptive ? (i + 1) * along.output > o * along.input &&
                                   i * along.output < (o + 1) * along.input
                             : offset >= 0 && offset % along.dilation == 0 &&
                                   offset / along.dilation < along.taps;
        tap += offset / along.dilation * pitch;
        pitch *= along.taps;
        restOfWindow /= along.output;
        restOfPlace /= along.input;
      }
      if (isHeld) taps.push_back({place, window, tap});
    }
  }
  return taps;
}

double roundingOf(DType type) {
  return type == DType::BF16 ? 1e-2 : type == DType::F16 ? 2e-3 : 5e-5;
}

// The input, the weight and the output. The one that the problem gives is added to.
using Values = std::array<std::vector<double>, 3>;

void convolveSlowly(const Convolution& p, size_t given, Values& values) {
  const int64_t taps = p.windows.taps(), filters = p.groups * p.filters;
  for (const auto [place, window, tap] : tapsOf(p.windows)) {
    for (int64_t at = 0; at < p.batch * filters * p.channels; ++at) {
      const int64_t channel = at % p.channels, filter = at / p.channels % filters;
      const int64_t row = at / p.channels / filters, group = filter / p.filters;
      const std::array offsets{
          ((row * p.windows.inputs() + place) * p.groups + group) * p.channels + channel,
          filter * p.channels * taps +
              (p.weightChannelsLast ? tap * p.channels + channel : channel * taps + tap),
          (row * p.windows.outputs() + window) * filters + filter};
      const size_t a = (given + 1) % 3, b = (given + 2) % 3;
      values[given][offsets[given]] += values[a][offsets[a]] * values[b][offsets[b]];
    }
  }
}

struct ConvolutionCase {
  const char* name;
  Convolution problem;
  int64_t shift = 0;
};

std::vector<ConvolutionCase> convolutionCases() {
  const auto of = [](DType type, std::array<int64_t, 4> counts, const Windows& windows) {
    const auto [batch, groups, channels, filters] = counts;
    return Convolution{{}, type, batch, groups, channels, filters, windows, true};
  };
  const auto with = [](Convolution problem, bool Convolution::* flag) {
    problem.*flag = !(problem.*flag);
    return problem;
  };
  using enum DType;
  const Windows same = image(axis(5, 3, 1, 1, 1), axis(4, 3, 1, 1, 1));
  const Windows strided = image(axis(8, 3, 2, 1, 1), axis(7, 2, 3));
  const Windows uneven = image(axis(6, 3, 2, 0, 1), axis(7, 3, 1, 3, 0, 2));
  const Windows volume{{axis(3, 2), axis(4, 3, 2, 1, 1), axis(3, 2, 1, 1, 1)}};
  const Convolution half = of(BF16, {2, 1, 8, 8}, strided), odd = of(F32, {2, 2, 3, 2}, uneven);
  const Convolution wide = with(half, &Convolution::isWide);
  return {
      {"3 x 3", of(F32, {2, 1, 8, 16}, same)},
      {"strided", half},
      {"three channels", of(F16, {2, 1, 3, 8}, image(axis(9, 7, 2, 3, 3), axis(8, 7, 2, 3, 3)))},
      {"strided 1 x 1", of(F32, {2, 1, 8, 8}, image(axis(6, 1, 2), axis(5, 1, 2)))},
      {"strided 1 x 1 of few channels",
       of(F32, {2, 1, 3, 16}, image(axis(10, 1, 2), axis(12, 1, 3)))},
      {"uneven padding, in groups", odd},
      {"padding wider than the kernel",
       of(F32, {1, 1, 8, 8}, image(axis(3, 2, 1, 3, 3), axis(2, 1, 2, 2, 2)))},
      {"depthwise", of(F32, {2, 16, 1, 1}, same)},
      {"depthwise and strided", of(BF16, {2, 11, 1, 1}, strided)},
      {"depthwise with two filters", of(F32, {1, 5, 1, 2}, uneven)},
      {"a line", of(F16, {2, 1, 8, 5}, line(axis(17, 4, 1, 3, 0)))},
      {"a volume", of(F32, {2, 1, 4, 3}, volume)},
      {"taps last", with(odd, &Convolution::weightChannelsLast)},
      {"wide", wide},
      {"onto earlier sums", with(odd, &Convolution::accumulates)},
      {"wide, onto earlier sums", with(wide, &Convolution::accumulates)},
      {"a misaligned volume", of(BF16, {1, 2, 2, 2}, volume), 1},
      {"misaligned, onto earlier sums",
       with(of(F32, {1, 1, 2, 3}, strided), &Convolution::accumulates), 1},
      {"no batch", of(F32, {0, 1, 2, 3}, same)},
      {"no channels", of(BF16, {1, 1, 0, 3}, same)},
      {"no filters", with(of(F32, {1, 1, 2, 0}, same), &Convolution::accumulates)}};
}

Check checkOf(runtime::Device& device, const ConvolutionCase& c, size_t given) {
  constexpr std::array kNames{"input", "weight", "output"};
  using enum Convolution::Gives;
  Convolution p = c.problem;
  p.gives = std::array{Input, Weight, Output}[given];
  const std::array counts{p.batch * p.windows.inputs() * p.groups * p.channels,
                          p.groups * p.filters * p.channels * p.windows.taps(),
                          p.batch * p.windows.outputs() * p.groups * p.filters};
  const size_t first = p.gives == Input ? 2 : 0, second = p.gives == Weight ? 2 : 1;
  const Array a(device, p.type, counts[first], c.shift), b(device, p.type, counts[second]);
  const Array out(device, p.outType(), counts[given]);
  const Array earlier(device, DType::F32, p.accumulates ? out.count() : 0);
  const auto prepare = [=](uint64_t seed) {
    Values values;
    values[first] = a.randomize(seed, 1);
    values[second] = b.randomize(seed + 1, 1);
    values[given] = earlier.randomize(seed + 2, 1);
    values[given].resize(out.count());
    convolveSlowly(p, given, values);
    return Wanted(values[given].begin(), values[given].end());
  };
  const auto queue = [=](runtime::Step& step) {
    step.copy(out.data(), earlier.data(), earlier.count() * byteWidth(DType::F32));
    step.convolutions().convolve(p, a.data(), b.data(), out.data());
    return true;
  };
  return {.name = concat("a convolution's ", kNames[given], ": ", c.name),
          .out = out,
          .prepare = prepare,
          .queue = queue,
          .tolerance = roundingOf(p.type)};
}

// `values` lie in the input's space, and `parts` in the windows'.
std::vector<double> poolSlowly(const Pool& p, const std::vector<double>& values,
                               const std::vector<double>& parts, int64_t count) {
  using enum Pool::Kind;
  const std::vector<Tap> taps = tapsOf(p.windows, p.isAdaptive);
  std::vector<double> out(count);
  for (int64_t column = 0; column < p.outer * p.inner; ++column) {
    const auto at = [&](int64_t place, int64_t places) {
      return (column / p.inner * places + place) * p.inner + column % p.inner;
    };
    const auto input = [&](int64_t place) { return at(place, p.windows.inputs()); };
    const auto output = [&](int64_t window) { return at(window, p.windows.outputs()); };
    std::vector<int64_t> winners(p.windows.outputs(), -1);
    for (const auto [place, window, tap] : taps) {
      const double value = values[input(place)];
      int64_t& winner = winners[window];
      if (winner < 0 || std::isnan(value) || value > values[input(winner)]) winner = place;
      if (p.kind == Sum) out[output(window)] += p.scale * value;
      if (p.kind == Spread) out[input(place)] += p.scale * parts[output(window)];
    }
    for (int64_t window = 0; window < p.windows.outputs(); ++window) {
      if (p.kind == Max) out[output(window)] = values[input(winners[window])];
      if (p.kind == ArgMax) out[output(window)] = static_cast<double>(winners[window]);
      if (p.kind == MaxSpread) out[input(winners[window])] += parts[output(window)];
    }
  }
  return out;
}

Check checkOf(runtime::Device& device, const std::string& name, const Pool& p) {
  using enum Pool::Kind;
  const Array values(device, p.type, p.outer * p.windows.inputs() * p.inner);
  const Array parts(device, p.type, p.outer * p.windows.outputs() * p.inner);
  const bool spreads = p.kind == Spread || p.kind == MaxSpread;
  const Array out(device, p.kind == ArgMax ? DType::I64 : p.type,
                  (spreads ? values : parts).count());
  const auto prepare = [=](uint64_t seed) {
    // Many ties, and where only the order counts, some NaNs and infinities.
    std::vector<double> drawn = values.randomize(seed, 3);
    for (double& value : drawn) {
      const bool isSpecial = std::fabs(value) > 2.7 && (p.kind == ArgMax || p.kind == MaxSpread);
      value = !isSpecial ? std::round(value) : value > 0 ? NAN : -INFINITY;
    }
    values.set(drawn);
    const auto wanted = poolSlowly(p, drawn, parts.randomize(seed + 1, 1), out.count());
    return Wanted(wanted.begin(), wanted.end());
  };
  const auto queue = [=](runtime::Step& step) {
    step.convolutions().pool(p, (spreads ? parts : values).data(),
                             p.kind == MaxSpread ? values.data() : nullptr, out.data());
    return true;
  };
  return {.name = name,
          .out = out,
          .prepare = prepare,
          .queue = queue,
          .tolerance = p.kind == ArgMax ? 0 : roundingOf(p.type)};
}

}  // namespace

std::vector<Check> convolutionChecks(runtime::Device& device) {
  std::vector<Check> checks;
  for (const ConvolutionCase& c : convolutionCases()) {
    for (const size_t given : {0, 1, 2}) checks.push_back(checkOf(device, c, given));
  }
  return checks;
}

std::vector<Check> poolChecks(runtime::Device& device) {
  using enum DType;
  const Windows overlapping = image(axis(7, 3, 2, 1, 1), axis(6, 3, 2, 1, 2));
  const std::pair<const char*, Pool> cases[] = {
      {"overlapping", {{}, F32, 2, 64, overlapping, false, 0.25F}},
      {"halves", {{}, BF16, 2, 8, overlapping}},
      {"channels first", {{}, F16, 7, 1, image(axis(5, 2, 2), axis(9, 2, 3))}},
      {"dilated", {{}, F32, 2, 3, line(axis(11, 3, 2, 2, 2, 3))}},
      {"a volume", {{}, F32, 1, 8, {{axis(4, 2, 1, 1), axis(3, 3), axis(5, 2, 2, 0, 1)}}}},
      {"adaptive", {{}, F32, 2, 4, image({7, 3, 3}, {3, 5, 1}), true}},
      {"no entries", {{}, F32, 0, 4, overlapping}}};
  constexpr std::array kKinds{"max", "argmax", "sum", "spread", "max spread"};
  std::vector<Check> checks;
  for (auto [name, problem] : cases) {
    for (size_t kind = 0; kind < kKinds.size(); ++kind) {
      problem.kind = static_cast<Pool::Kind>(kind);
      checks.push_back(checkOf(device, concat("a pool's ", kKinds[kind], ": ", name), problem));
    }
  }
  return checks;
}

}  // namespace partita::selftest
