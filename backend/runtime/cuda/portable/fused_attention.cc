#include "backend/runtime/cuda/portable/fused_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/shape.h"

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
  if (p.keys < 2 || p.keyWidth == 0) return "it has fewer than two keys";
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
  // A bias with one row for all queries is right only forward: its gradients would be wrong.
  if (operands.bias) {
    fused.bias =
        withPlausibleStrides(broadcastWhereStill(perQuery(p.biasType, p.bias, *biasHead, p.keys)));
  }
  for (const std::string_view fault :
       {faultIn(fused.query, operands.query), faultIn(fused.key, operands.key),
        faultIn(fused.value, operands.value), faultIn(fused.out, operands.out),
        fused.bias ? faultIn(*fused.bias, operands.bias) : std::string_view()}) {
    if (!fault.empty()) return fault;
  }
  return fused;
}

}  // namespace partita::runtime
