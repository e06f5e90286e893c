#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/cpu_experts.h"

namespace partita::runtime {

void CpuExperts::matmul(const GroupedMatmul& p, const int32_t* table, const void* a, const void* b,
                        void* out) {
  const bool givesRows = p.form == GroupedMatmul::Form::Rows;
  const int32_t* firstRows = table + p.routing.firstRows();
  for (int64_t expert = 0; expert < p.routing.experts; ++expert) {
    const int64_t first = firstRows[expert], rows = firstRows[expert + 1] - first;
    const Matmul product{.type = p.type,
                         .m = givesRows ? rows : p.k,
                         .n = p.n,
                         .k = givesRows ? p.k : rows,
                         .transposeA = !givesRows,
                         .transposeB = givesRows && p.transposeB,
                         .pitchA = p.pitchA,
                         .pitchB = p.pitchB,
                         .pitchOut = p.pitchOut,
                         .isWide = p.isWide};
    if (product.m == 0 || product.n == 0 || (product.k == 0 && p.accumulates)) continue;
    const int64_t atB = givesRows ? expert * p.expertStride : first * p.pitchB;
    const int64_t atOut = givesRows ? first * p.pitchOut : expert * p.expertStride;
    std::byte* result = static_cast<std::byte*>(out) + atOut * byteWidth(p.outType());
    cpuMatmul(product, static_cast<const std::byte*>(a) + first * p.pitchA * byteWidth(p.type),
              static_cast<const std::byte*>(b) + atB * byteWidth(p.type), nullptr,
              p.accumulates ? result : nullptr, result, scratch_());
  }
}

}  // namespace partita::runtime
