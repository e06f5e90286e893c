// Norms of [batch, channels, space...], with a scale and a bias for each channel.

#include "compiler/onnx/ops/ops.h"
#include "ir/annotations.h"

namespace partita::onnx_import {
namespace {

Array affine(Call& call, const Array& x) {
  return x * alongChannels(call.operand(1), x) + alongChannels(call.operand(2), x);
}

// Stored statistics are initializers, but no optimizer may change them.
Array statistic(Call& call, size_t operand, const Array& x) {
  const Array values = call.operand(operand);
  mlir::Operation* source = values.held().getDefiningOp();
  while (source->getNumOperands() == 1) source = source->getOperand(0).getDefiningOp();
  if (llvm::isa<ir::ParameterOp>(source)) ir::detach(source);
  return alongChannels(values, x);
}

Array byOwnStatistics(Call& call, const Array& x, double epsilon, double momentum) {
  if (call.training()) {
    refuse("training_mode is true, and a step cannot update the running statistics; export the ",
           "model in evaluation mode, which trains the scale and the bias");
  }
  Dims others = x.dimsFrom(0);
  others.erase(others.begin() + 1);
  const auto meanOf = [&](const Array& values) {
    const int64_t count = x.size() / x.shape[1];
    return reduce(Combiner::Sum, values, others) / x.scalar(count);
  };
  const Array mean = meanOf(x), centered = x - alongChannels(mean, x);
  const Array variance = meanOf(centered * centered);
  for (const auto& [result, now] : {std::pair(1, mean), {2, variance}}) {
    const Array old = reshape(alongChannels(call.operand(result + 2), x), now.shape);
    call.give(result, times(old, momentum) + times(now, 1 - momentum));
  }
  return centered * alongChannels(apply(Function::Rsqrt, {plus(variance, epsilon)}), x);
}

Array batchNormalization(Call& call) {
  const Array x = call.operand(0);
  alongChannels(call.operand(1), x);
  const double epsilon = call.real("epsilon", 1e-5F), momentum = call.real("momentum", 0.9F);
  if (!call.flag("spatial", true)) refuse("spatial is 0; export the model with opset 9 or later");
  if (call.flag("training_mode")) return affine(call, byOwnStatistics(call, x, epsilon, momentum));
  const Array inverse = apply(Function::Rsqrt, {plus(statistic(call, 4, x), epsilon)});
  return (x - statistic(call, 3, x)) * (inverse * alongChannels(call.operand(1), x)) +
         alongChannels(call.operand(2), x);
}

Array standardized(Call& call, const Array& x, int64_t firstDim) {
  const double epsilon = call.real("epsilon", 1e-5F);
  if (firstDim >= x.rank()) refuse("the shape ", toString(x.shape), " has nothing to normalise");
  return call.main(x.with(call.builder().norm({x.held()}, x.dimsFrom(firstDim), epsilon, true)));
}

Array instanceNormalization(Call& call) {
  return affine(call, standardized(call, call.operand(0), 2));
}

Array groupNormalization(Call& call) {
  const Array x = call.operand(0);
  const int64_t groups = call.required<int64_t>("num_groups");
  call.acceptPrecision("stash_type");
  if (x.rank() < 2 || groups < 1 || x.shape[1] % groups != 0) {
    refuse("the shape ", toString(x.shape), " has no ", groups, " equal groups of channels");
  }
  Shape shape = x.shape;
  shape[1] /= groups;
  shape.insert(shape.begin() + 1, groups);
  const Array y = standardized(call, reshape(x, shape), 2);
  // Before opset 21 the scale and the bias are a group's.
  return call.opset() < 21 ? reshape(affine(call, y), x.shape) : affine(call, reshape(y, x.shape));
}

}  // namespace

Array alongChannels(const Array& values, const Array& x) {
  x.held();
  if (x.rank() < 2 || values.shape != Shape{x.shape[1]}) {
    refuse("the shape ", toString(values.shape), " is not that of the channels of ",
           toString(x.shape));
  }
  Shape shape(x.rank() - 1, 1);
  shape[0] = x.shape[1];
  return reshape(values, shape);
}

Translations channelNormOps() {
  return {{"BatchNormalization", batchNormalization},
          {"InstanceNormalization", instanceNormalization},
          {"GroupNormalization", groupNormalization}};
}

}  // namespace partita::onnx_import
