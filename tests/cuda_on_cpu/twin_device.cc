#include "tests/cuda_on_cpu/twin_device.h"

#include <cstdlib>
#include <string_view>

#include "backend/runtime/cuda/portable/own_kernels.h"

namespace partita::twin {

using runtime::FusedAttention;

runtime::Attention meaningOf(const FusedAttention& fused) {
  const int64_t heads = fused.key.sizes[1], groups = fused.query.sizes[1] / heads;
  const int64_t queries = fused.query.sizes[2], keys = fused.key.sizes[2];
  const auto perQuery = [&](const FusedAttention::Tensor& tensor) {
    const auto step = [&](int dim) { return tensor.sizes[dim] == 1 ? 0 : tensor.strides[dim]; };
    return runtime::AttentionStrides{step(0), groups * step(1), step(1), step(2)};
  };
  const auto perKey = [](const FusedAttention::Tensor& tensor) {
    return runtime::AttentionStrides{tensor.strides[0], tensor.strides[1], 0, tensor.strides[2]};
  };
  return {
      .type = fused.query.type,
      .biasType = fused.bias ? fused.bias->type : DType::F32,
      .batch = fused.query.sizes[0],
      .heads = heads,
      .groups = groups,
      .queries = queries,
      .keys = keys,
      .keyWidth = fused.key.sizes[3],
      .valueWidth = fused.value.sizes[3],
      .query = perQuery(fused.query),
      .key = perKey(fused.key),
      .value = perKey(fused.value),
      .bias = fused.bias ? perQuery(*fused.bias) : runtime::AttentionStrides{},
      .out = perQuery(fused.out),
      .scale = fused.scale,
      .causal = fused.diagonal != FusedAttention::Diagonal::None,
      .window = fused.window,
      .firstQuery = fused.diagonal == FusedAttention::Diagonal::BottomRight ? keys - queries : 0};
}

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
    CpuDevice::matmul(part.problem, part.a, part.b, part.bias, part.residual, part.out);
    return true;
  };
  runtime::queueProduct(runtime::productOf(problem, a, b, bias, residual, out), library, stream());
}

bool TwinDevice::attention(const runtime::Attention& problem, const void* query, const void* key,
                           const void* value, const void* bias, void* out) {
  const char* refuses = std::getenv("PARTITA_TWIN_REFUSE_ATTENTION");
  if (refuses && std::string_view(refuses) == "1") return false;
  const auto answer = runtime::fuseAttention(problem, {query, key, value, bias, out});
  const auto* fused = std::get_if<FusedAttention>(&answer);
  return fused && CpuDevice::attention(meaningOf(*fused), query, key, value, bias, out);
}

}  // namespace partita::twin
