#pragma once

#include "runtime/core/expert_calls.h"
#include "runtime/kernels/cuda.cuh"

namespace partita::runtime {

// Finishes one element of a grouped product of T. The kinds of result are told apart here, and not
// by templates, which would take four times as long to compile.
template <class T>
__device__ __forceinline__ void storeSum(const GroupedMatmul& p, void* out, int64_t at, float sum) {
  if (std::is_same_v<T, float> || p.isWide) {
    float* target = static_cast<float*>(out) + at;
    *target = p.accumulates ? *target + sum : sum;
  } else {
    T* target = static_cast<T*>(out) + at;
    *target = T(p.accumulates ? static_cast<float>(*target) + sum : sum);
  }
}

}  // namespace partita::runtime
