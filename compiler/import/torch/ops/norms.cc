// Norms over the last dimensions, and of weights.

#include <cfloat>

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/reductions.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

Dims normalizedDims(Call& call, const Array& x) {
  const Shape shape = call.integers("normalized_shape");
  if (shape.size() > x.shape.size() ||
      !std::equal(shape.rbegin(), shape.rend(), x.shape.rbegin())) {
    refuse("the shape ", toString(x.shape), " does not end in ", toString(shape));
  }
  return x.dimsFrom(x.rank() - std::ssize(shape));
}

Array normalized(Call& call, double epsilon, bool isCentered) {
  Array x = call.tensor("input");
  const Dims dims = normalizedDims(call, x);
  const std::optional<Array> scale = call.optionalTensor("weight");
  const std::optional<Array> bias = call.optionalTensor("bias");
  if (x.isEmpty()) return x;
  std::vector<mlir::Value> operands{x.value};
  if (scale) operands.push_back(scale->held());
  if (scale && bias) operands.push_back(bias->held());
  const Array result = call.main(x.with(call.builder().norm(operands, dims, epsilon, isCentered)));
  return bias && !scale ? result + *bias : result;
}

Array layerNorm(Call& call) {
  const double epsilon = call.real("eps", 1e-5);
  call.ignore({"cudnn_enable"});
  if (call.wants(1) || call.wants(2)) {
    const Array x = withoutGradient(call.tensor("input"));
    const LayerStatistics statistics = layerStatistics(x, normalizedDims(call, x), epsilon);
    call.give(1, statistics.mean);
    call.give(2, statistics.inverseDeviation);
  }
  return normalized(call, epsilon, /*isCentered=*/true);
}

Array rmsNorm(Call& call) {
  const double least = call.tensor("input").type == DType::F64 ? DBL_EPSILON : FLT_EPSILON;
  return normalized(call, call.real("eps", least), /*isCentered=*/false);
}

// Over all dimensions but `dim`, which may be -1 for none.
Array normOfSlices(Call& call, const Array& x, double order) {
  Dims dims = x.dimsFrom(0);
  if (const int64_t kept = call.integer("dim", 0); kept != -1) std::erase(dims, x.dim(kept));
  return unsqueeze(vectorNorm(x, dims, order, call.training().has_value()), dims);
}

Array normExceptDim(Call& call) {
  return reshape(normOfSlices(call, call.tensor("v"), call.real("pow", 2)), call.shape());
}

Array weightNorm(Call& call) {
  const Array direction = call.tensor("v");
  const Array length = normOfSlices(call, direction, 2);
  if (call.wants(1)) call.give(1, reshape(withoutGradient(length), call.shape(1)));
  return direction * (call.tensor("g") / length);
}

}  // namespace

Translations normOps() {
  return {
      {"layer_norm", layerNorm},
      {"native_layer_norm", layerNorm},
      {"rms_norm", rmsNorm},
      {"_fused_rms_norm", rmsNorm},
      {"_weight_norm", weightNorm},
      {"_weight_norm_interface", weightNorm},
      {"norm_except_dim", normExceptDim},
  };
}

}  // namespace partita::torch_import
