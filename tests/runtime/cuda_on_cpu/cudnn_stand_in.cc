#include "tests/runtime/cuda_on_cpu/cudnn_stand_in.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "runtime/core/convolution_sizes.h"
#include "runtime/devices/cpu/blas.h"
#include "runtime/kernels/attention_indexing.h"

namespace partita::twin {
namespace {

using runtime::FusedAttention;

runtime::AttentionStrides perQuery(const FusedAttention::Tensor& tensor, int64_t groups) {
  const auto step = [&](int dim) { return tensor.sizes[dim] == 1 ? 0 : tensor.strides[dim]; };
  return {step(0), groups * step(1), step(1), step(2)};
}

runtime::AttentionStrides perKey(const FusedAttention::Tensor& tensor) {
  return {tensor.strides[0], tensor.strides[1], 0, tensor.strides[2]};
}

runtime::Attention meaningOf(const FusedAttention& fused, float* statistics) {
  const int64_t heads = fused.key.sizes[1], groups = fused.query.sizes[1] / heads;
  const int64_t queries = fused.query.sizes[2], keys = fused.key.sizes[2];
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
      .query = perQuery(fused.query, groups),
      .key = perKey(fused.key),
      .value = perKey(fused.value),
      .bias = fused.bias ? perQuery(*fused.bias, groups) : runtime::AttentionStrides{},
      .out = perQuery(fused.out, groups),
      .scale = fused.scale,
      .causal = fused.diagonal != FusedAttention::Diagonal::None,
      .window = fused.window,
      .firstQuery = fused.diagonal == FusedAttention::Diagonal::BottomRight ? keys - queries : 0,
      .statistics = fused.statistics ? statistics : nullptr};
}

}  // namespace

void attendAsCudnn(const FusedAttention& fused, const runtime::AttentionOperands& at,
                   float* statistics) {
  runtime::Attention p = meaningOf(fused, statistics);
  std::vector<float> own(p.batch * p.heads * p.groups * p.queries);
  if (p.statistics == nullptr) p.statistics = own.data();
  cpuAttention(p, at.query, at.key, at.value, at.bias, at.out);
  // cuDNN was seen to take a row under the lowest bias for one that has no key.
  const int64_t width = byteWidth(p.type);
  for (int64_t row = 0; row < std::ssize(own); ++row) {
    if (!(p.statistics[row] < -3e38F)) continue;
    p.statistics[row] = -INFINITY;
    const int64_t first =
        kernels::headOffset(p, p.out, row / p.queries) + row % p.queries * p.out.position;
    std::memset(static_cast<std::byte*>(at.out) + first * width, 0, p.valueWidth * width);
  }
}

void differentiateAsCudnn(const FusedAttention& fused, const runtime::AttentionBackwardOperands& at,
                          const float* statistics) {
  const runtime::Attention p = meaningOf(fused, const_cast<float*>(statistics));
  if (!fused.gradients || !fused.statistics) fail("cuDNN's backward call lacks a tensor");
  if (fused.bias && fused.bias->sizes[2] != p.queries) fail("cuDNN was given a bias of one row");
  const auto isSwamped = [](float statistic) {
    return statistic < -1e6F && std::isfinite(statistic);
  };
  if (std::any_of(statistics, statistics + p.batch * p.heads * p.groups * p.queries, isSwamped)) {
    fail("cuDNN was given a row that a huge bias masks entirely");
  }
  const FusedAttention::Gradients& of = *fused.gradients;
  cpuAttentionBackward(
      p,
      {perQuery(of.out, p.groups), perQuery(of.query, p.groups), perKey(of.key), perKey(of.value)},
      at);
}

constexpr int64_t kConvolutionWorkspace = 1000;

std::variant<int64_t, std::string> ConvolutionsAsCudnn::plan(const runtime::Convolution& problem,
                                                             int64_t /*room*/) {
  if (runtime::isEmpty(problem) || problem.isWide || problem.accumulates) {
    fail("cuDNN was given a convolution that is empty, widens or adds");
  }
  // Few of its engines take a weight that lies otherwise than the data.
  if (!problem.weightChannelsLast) return "cuDNN says: no engine is available";
  return kConvolutionWorkspace;
}

void ConvolutionsAsCudnn::queue(const runtime::Convolution& problem, const void* a, const void* b,
                                void* out, std::byte* workspace) {
  cpu_.convolve(problem, a, b, out);
  std::fill_n(workspace, kConvolutionWorkspace, std::byte{0xff});
}

}  // namespace partita::twin
