#pragma once

// Paged attention on the CPU. A row's arithmetic is the same in any batch, however its prompt is
// cut.

#include "base/tensors/half.h"
#include "runtime/kernels/paged_problem.h"

namespace partita::kernels {

// Defined by the CPU runtime.
void attendPagedOnCpu(const PagedAttention<float>& problem, int64_t width);
void attendPagedOnCpu(const PagedAttention<BFloat16>& problem, int64_t width);
void attendPagedOnCpu(const PagedAttention<Float16>& problem, int64_t width);

template <class T, int kWidth>
void attendPaged(const PagedAttention<T>& problem) {
  attendPagedOnCpu(problem, kWidth);
}

}  // namespace partita::kernels
