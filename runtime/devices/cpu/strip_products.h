#pragma once

// Products whose right operand is read in strips, shared among the threads.

#include <span>

#include "runtime/core/step.h"
#include "runtime/devices/cpu/strips/strip_kernels.h"

namespace partita::runtime {

// Each row of a result is the same whatever the other rows, the threads and the packing are.
struct FinishedProduct {
  StripProduct product;
  DType outType = DType::F32;  // Of the three arrays.
  const void *bias = nullptr, *residual = nullptr;
  void* out = nullptr;
  int64_t pitchOut = 0;
  Activation activation = Activation::None;
};

// Batch entry `entry` of a problem that suits strips. `weights` are that entry's.
FinishedProduct entryOf(const Matmul& problem, int64_t entry, const void* a,
                        const StoredRows& weights, const void* bias, const void* residual,
                        void* out);

void multiplyStrips(std::span<const FinishedProduct> products,
                    const StripKernels& kernels = stripKernels().front());

}  // namespace partita::runtime
