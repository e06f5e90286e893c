#include "tests/runtime/devices/paged_route.h"

#include <bit>

#ifdef PARTITA_CPU_KERNELS
#include "runtime/kernels/cpu_step.h"
#else
#include "runtime/kernels/paged_attention.cuh"
#endif

namespace partita::selftest {
namespace {

using kernels::bf16;
using kernels::f16;

template <class T, int kWidth, bool kIsCapped = false>
void queue(const kernels::PagedAttention<void>& untyped, [[maybe_unused]] float* scratch,
           [[maybe_unused]] void* stream) {
  const auto problem = std::bit_cast<kernels::PagedAttention<T>>(untyped);
#ifdef PARTITA_CPU_KERNELS
  kernels::attendPaged<T, kWidth>(problem);
#else
  kernels::attendPaged<T, kWidth, kIsCapped>(problem, scratch, stream);
#endif
}

}  // namespace

// The tensor cores take 16-bit types from 64 on, and several warps share a head above 128.
std::vector<PagedRoute> pagedRoutes() {
  return {{DType::BF16, 64, queue<bf16, 64>},
          {DType::F16, 128, queue<f16, 128>},
          {DType::BF16, 72, queue<bf16, 72>},
          {DType::F16, 136, queue<f16, 136>},
          {DType::BF16, 576, queue<bf16, 576>},
          {DType::F32, 576, queue<float, 576>},
          {DType::F32, 40, queue<float, 40>},
          {DType::F16, 6, queue<f16, 6>},
          {DType::F16, 136, queue<f16, 136, true>, true},
          {DType::F32, 40, queue<float, 40, true>, true}};
}

}  // namespace partita::selftest
