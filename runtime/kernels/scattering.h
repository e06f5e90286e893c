#pragma once

#include "runtime/kernels/math.h"

namespace partita::kernels {

// out[b, indices[b, i], :] takes in updates[b, i, :], starting from the combiner's identity. All
// three are dense. An index of -1 is skipped. Any size may be 0.
struct Scattering {
  int64_t batch = 1, lookups = 1, rows = 1, width = 1;
};

template <class Combine, class T>
constexpr T identityFor() {
  constexpr bool isMax = std::is_same_v<Combine, Max>;
  if constexpr (!isMax && !std::is_same_v<Combine, Min>) {
    return std::is_same_v<Combine, Product> ? 1 : 0;
  } else if constexpr (std::is_floating_point_v<T>) {
    return isMax ? -INFINITY : INFINITY;
  } else {
    constexpr auto kLargest = static_cast<T>(~uint64_t{0} >> (65 - 8 * sizeof(T)));
    return isMax ? ~kLargest : kLargest;
  }
}

// Gives the columns from `begin` up to `end` of one entry their updates, in order.
template <class Combine, class T, class Out>
PARTITA_INLINE void scatterInOrder(const Scattering& p, int64_t entry, int64_t begin, int64_t end,
                                   const T* updates, const int64_t* indices, Out* out) {
  for (int64_t lookup = entry * p.lookups; lookup < (entry + 1) * p.lookups; ++lookup) {
    if (indices[lookup] < 0) continue;
    Out* row = out + (entry * p.rows + indices[lookup]) * p.width;
    for (int64_t column = begin; column < end; ++column) {
      row[column] = Combine{}(row[column], static_cast<Out>(updates[lookup * p.width + column]));
    }
  }
}

}  // namespace partita::kernels
