#include "runtime/devices/cuda/portable/fused_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/layout/shape.h"
#include "runtime/devices/cuda/portable/own_kernels.h"
#include "runtime/kernels/attention_indexing.h"

namespace partita::runtime {
namespace {

using Tensor = FusedAttention::Tensor;
using Diagonal = FusedAttention::Diagonal;

// With anything less aligned, a plan builds and its kernel faults.
constexpr int64_t kRun = 8, kAlignmentBytes = 16;
constexpr int64_t kWidestHead = 256, kMostGridRows = 65535;

// The stride that walks [heads, groups] as one dimension, if there is one.
std::optional<int64_t> queryHeadStride(const Attention& p, const AttentionStrides& strides) {
  if (p.groups == 1) return strides.head;
  if (p.heads == 1 || strides.head == p.groups * strides.group) return strides.group;
  return std::nullopt;
}

int64_t spanOf(const Tensor& tensor) {
  int64_t span = 1;
  for (int dim = 0; dim < 4; ++dim) span += (tensor.sizes[dim] - 1) * tensor.strides[dim];
  return span;
}

// cuDNN judges even the strides that are never stepped along.
Tensor withPlausibleStrides(Tensor tensor) {
  for (int dim = 2; dim >= 0; --dim) {
    if (tensor.sizes[dim] > 1) continue;
    int64_t stride = 0;
    for (int inner = dim + 1; inner < 4; ++inner) {
      stride = std::max(stride, tensor.sizes[inner] * tensor.strides[inner]);
    }
    tensor.strides[dim] = stride;
  }
  return tensor;
}

Tensor withStrides(Tensor tensor, const AttentionStrides& strides, int64_t headStride) {
  tensor.strides = {strides.batch, headStride, strides.position, 1};
  return withPlausibleStrides(tensor);
}

Tensor broadcastWhereStill(Tensor tensor) {
  for (int dim = 0; dim < 3; ++dim) {
    if (tensor.strides[dim] == 0) tensor.sizes[dim] = 1;
  }
  return tensor;
}

// Empty if there is none.
std::string_view faultIn(const Tensor& tensor, const void* address) {
  const auto isAligned = [](int64_t stride) { return stride % kRun == 0; };
  if (tensor.sizes[3] % kRun != 0 || reinterpret_cast<uintptr_t>(address) % kAlignmentBytes != 0 ||
      !std::all_of(tensor.strides.begin(), tensor.strides.end() - 1, isAligned)) {
    return "a head's width, a masked sequence's length or a stride is not a multiple of 8";
  }
  if (std::ranges::min(tensor.strides) <= 0) return "an operand is broadcast";
  if (spanOf(tensor) > std::numeric_limits<int32_t>::max() ||
      std::max(tensor.sizes[0], tensor.sizes[1]) > kMostGridRows) {
    return "an operand is too large";
  }
  return {};
}

struct Mask {
  Diagonal diagonal;
  int64_t keys;  // Later ones are seen by no query.
  int64_t window;
};

std::optional<Mask> maskOf(const Attention& p, bool hasBias) {
  if (!p.causal) return Mask{Diagonal::None, p.keys, 0};
  const int64_t end = p.firstQuery + p.queries;
  const int64_t window = p.window >= end ? 0 : p.window;
  // As in a ring, whose keys may all come before its queries.
  if (p.firstQuery >= p.keys && window == 0) return Mask{Diagonal::None, p.keys, 0};
  if (p.firstQuery == 0 && (window == 0 || end <= p.keys)) {
    return Mask{Diagonal::TopLeft, p.keys, window};
  }
  if (p.firstQuery <= 0 || end > p.keys || hasBias) return std::nullopt;
  return Mask{Diagonal::BottomRight, end, window};
}

}  // namespace

std::variant<FusedAttention, std::string_view> fuseAttention(const Attention& p,
                                                             const AttentionOperands& operands) {
  if (p.type == DType::F32) return "it is in f32";
  // cuDNN's frontend takes a cap only in place of its causal mask, its window and its padding.
  if (p.softCap != 0) return "its scores have a soft cap";
  // Its ragged form fixes the number of documents when the plan is built, and its own dropout
  // depends on the layout.
  if (p.keyDocuments.values) return "its rows are packed";
  if (p.seeds.values) return "it has dropout";
  if (p.keys < 2) return "it has fewer than two keys";
  if (p.keyWidth == 0 || p.valueWidth == 0) return "its heads are empty";
  if (std::max(p.keyWidth, p.valueWidth) > kWidestHead) return "its heads are wider than 256";
  // Fused kernels find a row's largest score before they scale it.
  if (!std::isnormal(p.scale) || p.scale < 0) return "its scale is not positive";
  const std::optional<Mask> mask = maskOf(p, operands.bias != nullptr);
  if (!mask) return "cuDNN has no such causal mask";

  const auto queryHead = queryHeadStride(p, p.query), outHead = queryHeadStride(p, p.out);
  const auto biasHead = operands.bias ? queryHeadStride(p, p.bias) : 0;
  if (!queryHead || !outHead || !biasHead ||
      (p.groups > 1 && (p.key.group != 0 || p.value.group != 0))) {
    return "its heads are not evenly spaced";
  }
  const auto perQuery = [&](DType type, const AttentionStrides& at, int64_t head, int64_t columns) {
    return Tensor{
        type, {p.batch, p.heads * p.groups, p.queries, columns}, {at.batch, head, at.position, 1}};
  };
  const auto perKey = [&](const AttentionStrides& at, int64_t columns) {
    return Tensor{
        p.type, {p.batch, p.heads, mask->keys, columns}, {at.batch, at.head, at.position, 1}};
  };
  FusedAttention fused{
      .query = withPlausibleStrides(perQuery(p.type, p.query, *queryHead, p.keyWidth)),
      .key = withPlausibleStrides(perKey(p.key, p.keyWidth)),
      .value = withPlausibleStrides(perKey(p.value, p.valueWidth)),
      .out = withPlausibleStrides(perQuery(p.type, p.out, *outHead, p.valueWidth)),
      .scale = p.scale,
      .diagonal = mask->diagonal,
      .window = mask->window};
  if (operands.bias) {
    fused.bias =
        withPlausibleStrides(broadcastWhereStill(perQuery(p.biasType, p.bias, *biasHead, p.keys)));
  }
  if (p.statistics) {
    if (reinterpret_cast<uintptr_t>(p.statistics) % kAlignmentBytes != 0) {
      return "its statistics are not aligned";
    }
    const int64_t heads = p.heads * p.groups;
    fused.statistics = {
        DType::F32, {p.batch, heads, p.queries, 1}, {heads * p.queries, p.queries, 1, 1}};
  }
  for (const std::string_view fault :
       {faultIn(fused.query, operands.query), faultIn(fused.key, operands.key),
        faultIn(fused.value, operands.value), faultIn(fused.out, operands.out),
        fused.bias ? faultIn(*fused.bias, operands.bias) : std::string_view()}) {
    if (!fault.empty()) return fault;
  }
  return fused;
}

std::variant<FusedAttention, std::string_view> fuseAttentionBackward(
    const Attention& p, const AttentionGradientStrides& strides,
    const AttentionBackwardOperands& operands) {
  if (p.groups == 0 || p.queries < 2) return "it has fewer than two queries";
  auto answer = fuseAttention(p, {operands.query, operands.key, operands.value, operands.bias,
                                  const_cast<void*>(operands.out)});
  auto* fused = std::get_if<FusedAttention>(&answer);
  if (!fused) return answer;

  const auto outHead = queryHeadStride(p, strides.out);
  const auto queryHead = queryHeadStride(p, strides.query);
  if (!outHead || !queryHead) return "its heads are not evenly spaced";
  const FusedAttention::Gradients gradients{
      .out = withStrides(fused->out, strides.out, *outHead),
      .query = withStrides(fused->query, strides.query, *queryHead),
      .key = withStrides(fused->key, strides.key, strides.key.head),
      .value = withStrides(fused->value, strides.value, strides.value.head)};
  for (const std::string_view fault : {faultIn(gradients.out, operands.outGradient),
                                       faultIn(gradients.query, operands.queryGradient),
                                       faultIn(gradients.key, operands.keyGradient),
                                       faultIn(gradients.value, operands.valueGradient)}) {
    if (!fault.empty()) return fault;
  }
  fused->gradients = gradients;
  // A bias that is declared with one row for all queries gives wrong gradients, and no error.
  if (fused->bias && fused->bias->sizes[2] == 1) {
    fused->bias->sizes[2] = p.queries;
    fused->bias->strides[2] = 0;
  }
  return answer;
}

void clearUnseenKeys(const Attention& p, const AttentionGradientStrides& strides,
                     const AttentionBackwardOperands& operands, void* stream) {
  if (kernels::firstVisibleKey(p, 0) == 0 &&
      kernels::endOfVisibleKeys(p, p.queries - 1) == p.keys) {
    return;
  }
  launchClearKeyRows(p, strides.key, p.keyWidth, operands.keyGradient, stream);
  launchClearKeyRows(p, strides.value, p.valueWidth, operands.valueGradient, stream);
}

}  // namespace partita::runtime
