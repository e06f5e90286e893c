#pragma once

#include "base/layout/narrow.h"
#include "runtime/kernels/cuda.cuh"

namespace partita::runtime {

constexpr int kNarrowLanes = 8;

// The values of a row from `column` on, rounded to T. Both it and the group are multiples of 8.
template <class T>
__device__ __forceinline__ kernels::Vector<T, kNarrowLanes> eightValuesAt(const NarrowRows& narrow,
                                                                          const uint8_t* row,
                                                                          uint32_t column) {
  kernels::Vector<T, kNarrowLanes> values;
  const auto widen = [&]<NarrowFormat kFormat, class Scale>() {
    constexpr int kBits = codeBits(kFormat), kInWord = 32 / kBits;
    const auto codes = kernels::loadVector<kNarrowLanes / kInWord>(
        reinterpret_cast<const uint32_t*>(row) + column / kInWord);
    const uint32_t group = kBits == 4 ? kNarrowGroup : narrow.group;
    const uint32_t scale = kernels::loadVector<1>(
        reinterpret_cast<const Scale*>(row + narrow.columns / 8 * kBits) + column / group)[0];
#pragma unroll
    for (int at = 0; at < kNarrowLanes; ++at) {
      const uint32_t code = codes[at / kInWord] >> (at % kInWord * kBits) & ((1U << kBits) - 1);
      values[at] = T(NarrowRows{kFormat}.valueOf(code, scale));
    }
  };
  if (narrow.format == NarrowFormat::Int4) {
    widen.template operator()<NarrowFormat::Int4, uint16_t>();
  } else if (narrow.format == NarrowFormat::Mxfp4) {
    widen.template operator()<NarrowFormat::Mxfp4, uint8_t>();
  } else if (narrow.format == NarrowFormat::Fp8) {
    widen.template operator()<NarrowFormat::Fp8, uint32_t>();
  } else {
    widen.template operator()<NarrowFormat::Int8, uint32_t>();
  }
  return values;
}

}  // namespace partita::runtime
