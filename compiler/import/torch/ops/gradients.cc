// The backward ops of Core ATen, for programs that compute gradients of their own.

#include "compiler/import/arrays/channel_norms.h"
#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/indexing.h"
#include "compiler/import/arrays/pooling.h"
#include "compiler/import/arrays/pull_back.h"
#include "compiler/import/arrays/reductions.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

Array sumOfEachChannel(const Array& x) {
  Dims others = x.dimsFrom(0);
  std::erase(others, x.dim(1));
  return sumOver(x, others);
}

// The forward op's arguments have the same names.
Array ofConvolution(Call& call) {
  const Array upstream = call.tensor("grad_output");
  const Array x = call.tensor("input");
  const Array weight = call.tensor("weight");
  if (x.held() == weight.held()) refuse("takes one tensor as both its input and its weight");
  call.ignore({"bias_sizes", "output_mask"});
  const Array result = convolvingOps().at("convolution")(call);
  if (call.wants(1)) call.give(1, pullBack(result, upstream, weight));
  if (call.wants(2)) call.give(2, sumOfEachChannel(upstream));
  return call.main(pullBack(result, upstream, x));
}

Array ofAveragePool(Call& call) {
  const Array result = poolingOps().at("avg_pool2d")(call);
  return call.main(pullBack(result, call.tensor("grad_output"), call.tensor("self")));
}

Shape imageOf(const Array& x) { return {x.shape[x.dim(-2)], x.shape.back()}; }

Array ofAdaptivePool(Call& call) {
  const Array upstream = call.tensor("grad_output");
  const Array x = call.tensor("self");
  const Pool pool = Pool::adaptive(x, imageOf(upstream));
  return pullBack(pool.average(Pool::Counted::Elements).result, upstream, x);
}

Array ofMaxPool(Call& call) {
  call.ignore({"kernel_size", "stride", "padding", "dilation", "ceil_mode"});
  const auto flat = [&](const std::string& name) {
    const Array x = call.tensor(name);
    Shape shape(x.shape.begin(), x.shape.begin() + x.dim(-2));
    shape.push_back(elementCount(imageOf(x)));
    return reshape(x, shape);
  };
  const Array x = flat("self");
  const Selection largest =
      Selection::along(x.shape, flat("indices"), x.rank() - 1, Negative::IsError);
  return reshape(largest.combine(Combiner::Sum, flat("grad_output")), call.shape());
}

Array ofEmbedding(Call& call) {
  const Array indices = cast(call.tensor("indices"), DType::I64);
  call.ignore({"num_weights"});
  const Selection rows = Selection::ofSlices(call.shape(), indices, 0, Negative::IsError);
  const Array isPadding = equal(unsqueeze(indices, {-1}), call.real("padding_idx"));
  const Array sum = rows.combine(Combiner::Sum, replaced(call.tensor("grad_output"), isPadding, 0));
  return call.flag("scale_grad_by_freq") ? sum / atLeast(cast(rows.counts(), sum.type), 1) : sum;
}

// `g` is the gradient of `unit`, which has a mean of 0 and a variance of 1 over `dims`.
Array beforeStandardizing(const Array& g, const Array& unit, const Array& inverseDeviation,
                          const Dims& dims) {
  const auto mean = [&](const Array& x) { return unsqueeze(meanOver(x, dims), dims); };
  const Array centered = g - mean(g);
  return (centered - unit * mean(g * unit)) * inverseDeviation;
}

Array ofLayerNorm(Call& call) {
  const Array x = call.tensor("input");
  const Array upstream = call.tensor("grad_out");
  const Array inverseDeviation = call.tensor("rstd");
  const Array unit = (x - call.tensor("mean")) * inverseDeviation;
  call.ignore({"bias", "output_mask"});
  const int64_t first = x.dim(-std::ssize(call.integers("normalized_shape")));
  Dims rows = x.dimsFrom(0);
  rows.resize(first);
  if (call.wants(1)) call.give(1, sumOver(upstream * unit, rows));
  if (call.wants(2)) call.give(2, sumOver(upstream, rows));
  const Array g = call.has("weight") ? upstream * call.tensor("weight") : upstream;
  return beforeStandardizing(g, unit, inverseDeviation, x.dimsFrom(first));
}

Array ofGroupNorm(Call& call) {
  const int64_t groups = call.integer("group");
  const Array x = inGroups(call.tensor("input"), groups);
  const Array upstream = call.tensor("grad_out");
  const Dims dims = x.dimsFrom(2);
  const Array inverseDeviation = unsqueeze(call.tensor("rstd"), dims);
  const Array unit = (x - unsqueeze(call.tensor("mean"), dims)) * inverseDeviation;
  call.ignore({"N", "C", "HxW", "output_mask"});
  if (call.wants(1)) call.give(1, sumOfEachChannel(upstream * reshape(unit, upstream.shape)));
  if (call.wants(2)) call.give(2, sumOfEachChannel(upstream));
  const Array g = inGroups(Affine{call.optionalTensor("weight")}(upstream), groups);
  return reshape(beforeStandardizing(g, unit, inverseDeviation, dims), upstream.shape);
}

}  // namespace

Translations gradientOps() {
  return {{"convolution_backward", ofConvolution},
          {"avg_pool2d_backward", ofAveragePool},
          {"_adaptive_avg_pool2d_backward", ofAdaptivePool},
          {"max_pool2d_with_indices_backward", ofMaxPool},
          {"embedding_dense_backward", ofEmbedding},
          {"native_layer_norm_backward", ofLayerNorm},
          {"native_group_norm_backward", ofGroupNorm}};
}

}  // namespace partita::torch_import
