#pragma once

// Extremes and integer sums are the same in any order, so they use atomics. A product of floats is
// not, so a thread takes each column's factors in order.

#include "runtime/core/step.h"
#include "runtime/kernels/items.cuh"
#include "runtime/kernels/scattering.h"

namespace partita::kernels {

template <class Combine, class T>
__device__ __forceinline__ void combineAtomically(T* target, T value) {
  constexpr bool isMax = std::is_same_v<Combine, Max>;
  if constexpr (std::is_same_v<Combine, Sum>) {
    addAtomically(target, value);
  } else if constexpr (std::is_integral_v<T>) {
    isMax ? raiseAtomically(target, value) : lowerAtomically(target, value);
  } else {
    // As integers, positive floats ascend and negative ones descend. These two NaNs beat them all.
    const uint32_t bits = !isNan(value) ? __builtin_bit_cast(uint32_t, value)
                          : isMax       ? 0x7fffffffU
                                        : 0xffffffffU;
    auto* asSigned = reinterpret_cast<int32_t*>(target);
    auto* asUnsigned = reinterpret_cast<uint32_t*>(target);
    if (const auto number = static_cast<int32_t>(bits); number >= 0) {
      isMax ? raiseAtomically(asSigned, number) : lowerAtomically(asSigned, number);
    } else {
      isMax ? lowerAtomically(asUnsigned, bits) : raiseAtomically(asUnsigned, bits);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kItemThreads) fillKernel(int64_t count, T value, T* out) {
  if (ownItem() < count) out[ownItem()] = value;
}

template <class Combine, class T, class Out>
__global__ void __launch_bounds__(kItemThreads)
    scatterKernel(const Scattering p, const T* __restrict__ updates,
                  const int64_t* __restrict__ indices, Out* out) {
  const int64_t row = ownItem() / p.width, column = ownItem() % p.width;
  if constexpr (std::is_same_v<Combine, Product>) {
    if (row < p.batch) scatterInOrder<Combine>(p, row, column, column + 1, updates, indices, out);
  } else if (row < p.batch * p.lookups && indices[row] >= 0) {
    combineAtomically<Combine>(out + (row / p.lookups * p.rows + indices[row]) * p.width + column,
                               static_cast<Out>(updates[ownItem()]));
  }
}

template <class Combine, class T, class Out>
void scatter(runtime::Step& step, const Scattering& p, const T* updates, const int64_t* indices,
             Out* out) {
  const int64_t columns = p.batch * p.width, count = columns * p.rows;
  launchForItems(fillKernel<Out>, count, step.stream(), count, identityFor<Combine, Out>(), out);
  launchForItems(scatterKernel<Combine, T, Out>,
                 std::is_same_v<Combine, Product> ? columns : columns * p.lookups, step.stream(), p,
                 updates, indices, out);
}

}  // namespace partita::kernels
