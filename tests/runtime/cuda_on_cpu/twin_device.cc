#include "tests/runtime/cuda_on_cpu/twin_device.h"

#include <cstdlib>
#include <string_view>

#include "base/support/error.h"
#include "runtime/devices/cuda/portable/narrow_products.h"
#include "runtime/devices/cuda/portable/own_kernels.h"
#include "tests/runtime/cuda_on_cpu/cudnn_stand_in.h"

namespace partita::twin {

namespace {

// The runtime's own kernel multiplies it, once it is known that cuBLASLt would have.
bool refuseFp8(const runtime::Product& product) {
  const runtime::Matmul& p = product.problem;
  const auto addresses = reinterpret_cast<uintptr_t>(product.a) |
                         reinterpret_cast<uintptr_t>(product.b) |
                         reinterpret_cast<uintptr_t>(product.out);
  const int64_t steps = p.n | p.k | p.pitchA | p.pitchB | p.strideA | p.strideB;
  if (p.transposeA || !p.transposeB || (addresses | steps) % 16 != 0 || p.isWide ||
      (p.fp8.a == DType::F8E5M2 && p.fp8.b == DType::F8E5M2)) {
    fail("cuBLASLt would not take this FP8 product of ", p.m, " x ", p.n, " x ", p.k);
  }
  return false;
}

bool refusesAttention() {
  const char* refuses = std::getenv("PARTITA_TWIN_REFUSE_ATTENTION");
  return refuses && std::string_view(refuses) == "1";
}

}  // namespace

TwinDevice::TwinDevice(const runtime::Ranks& ranks, const Manifest& manifest)
    : CpuDevice(ranks, manifest),
      transport_(CpuDevice::transport(), *this, manifest.mesh, ranks.rank()) {}

void TwinDevice::copyPieces(const runtime::Pieces& pieces, runtime::Direction direction,
                            std::byte* to, const std::byte* from) {
  runtime::launchCopyPieces(pieces, direction, to, from, stream());
}

void TwinDevice::matmul(const runtime::Matmul& problem, const void* a, const void* b,
                        const void* bias, const void* residual, void* out) {
  const auto library = [&](const runtime::Product& part) {
    if (part.problem.fp8.exist) return refuseFp8(part);
    CpuDevice::matmul(part.problem, part.a, part.b, part.bias, part.residual, part.out);
    return true;
  };
  const auto queuePlain = [&](const runtime::Product& part) {
    runtime::queueProduct(part, library, stream());
  };
  const runtime::Product product = runtime::productOf(problem, a, b, bias, residual, out);
  if (!problem.narrowB.isNarrow()) return queuePlain(product);
  // So small that tests' products go in parts.
  constexpr int64_t kSpaceBytes = int64_t{128} << 10;
  if (!wideningSpace_) wideningSpace_ = allocate(kSpaceBytes);
  runtime::queueNarrowProduct(product, {wideningSpace_, kSpaceBytes}, queuePlain, stream());
}

void TwinDevice::widen(const runtime::Widening& problem, const void* in, const int64_t* picks,
                       void* out) {
  runtime::launchWidening(problem, in, picks, out, stream());
}

bool TwinDevice::attention(const runtime::Attention& problem, const void* query, const void* key,
                           const void* value, const void* bias, void* out) {
  const runtime::AttentionOperands operands{query, key, value, bias, out};
  const auto answer = runtime::fuseAttention(problem, operands);
  const auto* fused = std::get_if<runtime::FusedAttention>(&answer);
  if (!fused || refusesAttention()) return false;
  attendAsCudnn(*fused, operands, problem.statistics);
  return true;
}

bool TwinDevice::attentionBackward(const runtime::Attention& problem,
                                   const runtime::AttentionGradientStrides& strides,
                                   const runtime::AttentionBackwardOperands& operands) {
  const auto answer = runtime::fuseAttentionBackward(problem, strides, operands);
  const auto* fused = std::get_if<runtime::FusedAttention>(&answer);
  if (!fused || refusesAttention()) return false;
  runtime::clearUnseenKeys(problem, strides, operands, stream());
  differentiateAsCudnn(*fused, operands, problem.statistics);
  return true;
}

void TwinDevice::scatterAdd(const runtime::ScatterAdd& problem, const void* updates,
                            const int64_t* rows, float* out) {
  scatter_.queue(problem, updates, rows, out, stream());
}

}  // namespace partita::twin
