// Stands in for hopper_kernels.cu, and refuses what would make the real kernels fault or give
// garbage. The mock GPU takes them if PARTITA_MOCK_CUTLASS is set. If that is "wrong", long sums
// lose their last term.

#include <cstdlib>
#include <initializer_list>
#include <string_view>

#include "base/tensors/float8.h"
#include "base/tensors/half.h"
#include "runtime/devices/cuda/cutlass/hopper_kernels.h"

namespace partita::runtime {
namespace {

template <Transposed kTransposed, class Out, class A = BFloat16, class B = A>
const char* multiplyAll(const ListLaunch& launch) {
  const ProductList& list = launch.products;
  const char* setting = std::getenv("PARTITA_MOCK_CUTLASS");
  const bool isWrong = setting && std::string_view(setting) == "wrong";
  for (int at = 0; at < list.count; ++at) {
    const auto [m, n, k] = list.sizes[at];
    if (m == 0) continue;
    const auto* a = static_cast<const A*>(list.a[at]);
    const auto* b = static_cast<const B*>(list.b[at]);
    auto* out = static_cast<Out*>(list.out[at]);
    const int64_t pitchA = list.pitchA[at], pitchB = list.pitchB[at], pitchOut = list.pitchOut[at];
    for (const void* row :
         std::initializer_list<const void*>{a, a + pitchA, b, b + pitchB, out, out + pitchOut}) {
      if (reinterpret_cast<uintptr_t>(row) % 16 != 0) return "a row is misaligned";
    }
    if (n <= 0 || k <= 0) return "a size is 0";
    for (int64_t item = 0; item < int64_t{m} * n; ++item) {
      const int64_t i = item / n, j = item % n;
      Out& result = out[i * pitchOut + j];
      float sum = launch.accumulates ? static_cast<float>(result) : 0;
      for (int64_t l = 0; l < (isWrong && k > 64 ? k - 1 : k); ++l) {
        sum +=
            static_cast<float>(a[kTransposed == Transposed::A ? l * pitchA + i : i * pitchA + l]) *
            static_cast<float>(b[kTransposed == Transposed::B ? j * pitchB + l : l * pitchB + j]);
      }
      result = Out(sum);
    }
  }
  return nullptr;
}

}  // namespace

ListKernel hopperKernel(Transposed transposed, bool isWide) {
  using enum Transposed;
  if (isWide) return transposed == A ? multiplyAll<A, float> : nullptr;
  if (transposed == Neither) return multiplyAll<Neither, BFloat16>;
  return transposed == A ? multiplyAll<A, BFloat16> : multiplyAll<B, BFloat16>;
}

ListKernel hopperFp8Kernel(bool takesE5M2) {
  return takesE5M2 ? multiplyAll<Transposed::B, BFloat16, Float8E5M2, Float8E4M3>
                   : multiplyAll<Transposed::B, BFloat16, Float8E4M3>;
}

}  // namespace partita::runtime
