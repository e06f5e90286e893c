// A thread takes a strip of the inner dimension, whose running results stay in vector registers.

#include <cmath>
#include <memory>

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/cpu_convolutions.h"
#include "runtime/devices/cpu/wide_vectors.h"
#include "runtime/kernels/cpu_threads.h"
#include "runtime/kernels/pool_windows.h"

namespace partita::runtime {
namespace {

using Kind = Pool::Kind;
using kernels::PoolWindows;

constexpr int64_t kWideStrip = 32, kNarrowStrip = 8;

// kLanes columns of one of the outer entries. The pointers are to its first place.
template <class T, int kLanes>
struct Strip {
  [[gnu::always_inline]] void findWinners(const T* values, int64_t window, float* best,
                                          int32_t* winners) const {
    std::fill_n(best, kLanes, -INFINITY);
    std::fill_n(winners, kLanes, -1);
    windows.forEachElement(window, [&](int64_t place) __attribute__((always_inline)) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto value = static_cast<float>(values[place * pitch + lane]);
        const bool wins = kernels::beats(value, best[lane]) | (winners[lane] < 0);
        best[lane] = wins ? value : best[lane];
        winners[lane] = wins ? static_cast<int32_t>(place) : winners[lane];
      }
    });
  }

  [[gnu::always_inline]] void reduce(int64_t window, void* out, int64_t offset) const {
    float results[kLanes] = {};
    int32_t winners[kLanes];
    if (problem.kind == Kind::Sum) {
      windows.forEachElement(window, [&](int64_t place) __attribute__((always_inline)) {
        for (int lane = 0; lane < kLanes; ++lane) {
          results[lane] += static_cast<float>(in[place * pitch + lane]);
        }
      });
      for (float& sum : results) sum *= problem.scale;
    } else {
      findWinners(in, window, results, winners);
    }
    if (problem.kind == Kind::ArgMax) {
      std::copy_n(winners, kLanes, static_cast<int64_t*>(out) + offset);
      return;
    }
    for (int lane = 0; lane < kLanes; ++lane)
      static_cast<T*>(out)[offset + lane] = T(results[lane]);
  }

  // `sums` has kLanes for each place of the input.
  [[gnu::always_inline]] void spread(const T* compared, float* __restrict sums, T* out) const {
    std::fill_n(sums, int64_t{windows.inputs} * kLanes, 0.0F);
    for (int64_t window = 0; window < windows.outputs; ++window) {
      float parts[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) {
        parts[lane] = static_cast<float>(in[window * pitch + lane]);
      }
      float best[kLanes];
      int32_t winners[kLanes];
      if (compared != nullptr) findWinners(compared, window, best, winners);
      windows.forEachElement(window, [&](int64_t place) __attribute__((always_inline)) {
        float* row = sums + place * kLanes;
        if (compared == nullptr) {
          for (int lane = 0; lane < kLanes; ++lane) row[lane] += parts[lane] * problem.scale;
          return;
        }
        for (int lane = 0; lane < kLanes; ++lane) {
          row[lane] += winners[lane] == static_cast<int32_t>(place) ? parts[lane] : 0.0F;
        }
      });
    }
    for (int64_t place = 0; place < windows.inputs; ++place) {
      for (int lane = 0; lane < kLanes; ++lane) {
        out[place * pitch + lane] = T(sums[place * kLanes + lane]);
      }
    }
  }

  const Pool& problem;
  const PoolWindows& windows;
  const T* in;
  int64_t pitch;
};

// An item is a window of an outer entry, or for a spread a strip of one.
struct Pooling {
  bool spreads() const { return problem.kind == Kind::Spread || problem.kind == Kind::MaxSpread; }
  int64_t itemsOfEntry() const {
    return spreads() ? ceilDiv(problem.inner, lanes) : windows.outputs;
  }

  template <class T, int kLanes>
  [[gnu::always_inline]] void runStrips(int64_t begin, int64_t end, float* sums) const {
    const int64_t inner = problem.inner, items = itemsOfEntry();
    for (int64_t item = begin; item < end; ++item) {
      const int64_t entry = item / items, within = item % items;
      const int64_t inputs = entry * windows.inputs * inner,
                    outputs = entry * windows.outputs * inner;
      const auto stripAt = [&](int64_t offset) {
        return Strip<T, kLanes>{problem, windows, static_cast<const T*>(in) + offset, inner};
      };
      if (spreads()) {
        const int64_t column = within * kLanes;
        const T* values = compared ? static_cast<const T*>(compared) + inputs + column : nullptr;
        stripAt(outputs + column).spread(values, sums, static_cast<T*>(out) + inputs + column);
        continue;
      }
      for (int64_t column = 0; column < inner; column += kLanes) {
        stripAt(inputs + column).reduce(within, out, outputs + within * inner + column);
      }
    }
  }

  template <class T>
  [[gnu::always_inline]] void run(int64_t begin, int64_t end, float* sums) const {
    if (lanes == kWideStrip) return runStrips<T, kWideStrip>(begin, end, sums);
    if (lanes == kNarrowStrip) return runStrips<T, kNarrowStrip>(begin, end, sums);
    runStrips<T, 1>(begin, end, sums);
  }

  const Pool& problem;
  const void *in, *compared;
  void* out;
  PoolWindows windows{problem.windows, problem.isAdaptive};
  int64_t lanes = problem.inner % kWideStrip == 0     ? kWideStrip
                  : problem.inner % kNarrowStrip == 0 ? kNarrowStrip
                                                      : 1;
};

PARTITA_WIDE_VECTORS void poolFloats(const Pooling& pooling, int64_t begin, int64_t end,
                                     float* sums) {
  pooling.run<float>(begin, end, sums);
}

}  // namespace

void CpuConvolutions::pool(const Pool& problem, const void* in, const void* compared, void* out) {
  if (problem.outer == 0 || problem.inner == 0) return;
  const Pooling pooling{problem, in, compared, out};
  const int64_t items = pooling.itemsOfEntry();
  const int64_t cost = problem.windows.outputs() * problem.windows.taps() * problem.inner / items;
  visitFloatType(problem.type, [&]<class T>(T) {
    kernels::inParallel(problem.outer * items, cost, [&](int64_t begin, int64_t end) {
      const int64_t room = pooling.spreads() ? pooling.windows.inputs * pooling.lanes : 0;
      const auto sums = std::make_unique_for_overwrite<float[]>(room);
      if constexpr (std::is_same_v<T, float>) {
        poolFloats(pooling, begin, end, sums.get());
      } else {
        pooling.run<T>(begin, end, sums.get());
      }
    });
  });
}

}  // namespace partita::runtime
