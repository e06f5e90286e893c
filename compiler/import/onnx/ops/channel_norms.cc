// Norms of [batch, channels, space...], with a scale and a bias for each channel.

#include "compiler/import/arrays/channel_norms.h"

#include "compiler/import/onnx/ops/ops.h"
#include "ir/dialect/annotations.h"

namespace partita::onnx_import {
namespace {

Affine affineOf(Call& call) { return {call.operand(1), call.operand(2)}; }

// Null unless the array is an initializer, or a cast or a copy of one.
ir::ParameterOp parameterBehind(const Array& array) {
  mlir::Operation* source = array.held().getDefiningOp();
  while (source->getNumOperands() == 1) source = source->getOperand(0).getDefiningOp();
  return llvm::dyn_cast<ir::ParameterOp>(source);
}

// Stored statistics are initializers, but no optimizer may change them.
Array statistic(Call& call, size_t operand) {
  Array values = call.operand(operand);
  if (const ir::ParameterOp parameter = parameterBehind(values)) ir::detach(parameter);
  return values;
}

// Has the step move a running statistic towards `now`. Returns what to normalise by.
Array track(Call& call, size_t operand, const Array& now, const Array& recorded, double momentum) {
  const Array stored = call.operand(operand);
  auto parameter = stored.value.getDefiningOp<ir::ParameterOp>();
  // For a norm that keeps no statistics, exporters compute some.
  if (!parameterBehind(stored)) {
    call.give(operand - 2, stored);
    return now;
  }
  if (!parameter) {
    refuse("operand ", operand, " is a cast or a copy, so training cannot update that statistic; ",
           "export the model with its running statistics as initializers");
  }
  ir::detach(parameter);
  parameter.setRole(WeightRole::Statistic);
  // A layer that is called twice is updated twice.
  Array& running = call.statistics().try_emplace(parameter, stored).first->second;
  running = times(running, momentum) + times(recorded, 1 - momentum);
  call.give(operand - 2, running);
  return whileTraining(now, stored);
}

Moments ownStatistics(Call& call, const Array& x, double momentum) {
  Moments moments = momentsOf(x);
  const Array oldMean = reshape(alongChannels(call.operand(3), x), moments.mean.shape);
  const Array oldVariance = reshape(alongChannels(call.operand(4), x), moments.mean.shape);
  if (call.training()) {
    const auto count = static_cast<double>(countInChannel(x));
    if (count < 2) refuse("has one value a channel to train on; use a larger batch");
    // PyTorch records the unbiased variance, and ONNX the biased one.
    const double correction = call.producer() == "pytorch" ? count / (count - 1) : 1;
    moments = {track(call, 3, moments.mean, moments.mean, momentum),
               track(call, 4, moments.variance, times(moments.variance, correction), momentum)};
  } else {
    call.give(1, times(oldMean, momentum) + times(moments.mean, 1 - momentum));
    call.give(2, times(oldVariance, momentum) + times(moments.variance, 1 - momentum));
  }
  return moments;
}

Array batchNormalization(Call& call) {
  const Array x = call.operand(0);
  alongChannels(call.operand(1), x);
  const double epsilon = call.real("epsilon", 1e-5F), momentum = call.real("momentum", 0.9F);
  if (!call.flag("spatial", true)) refuse("spatial is 0; export the model with opset 9 or later");
  const Moments moments = call.flag("training_mode")
                              ? ownStatistics(call, x, momentum)
                              : Moments{statistic(call, 3), statistic(call, 4)};
  return normalized(x, moments, epsilon, affineOf(call));
}

Array instanceNormalization(Call& call) {
  return affineOf(call)(call.main(standardized(call.operand(0), call.real("epsilon", 1e-5F))));
}

Array groupNormalization(Call& call) {
  const Array x = call.operand(0), groups = inGroups(x, call.required<int64_t>("num_groups"));
  call.acceptPrecision("stash_type");
  const Array y = call.main(standardized(groups, call.real("epsilon", 1e-5F)));
  const Affine affine = affineOf(call);
  // Before opset 21 the scale and the bias are a group's.
  return call.opset() < 21 ? reshape(affine(y), x.shape) : affine(reshape(y, x.shape));
}

}  // namespace

Translations channelNormOps() {
  return {{"BatchNormalization", batchNormalization},
          {"InstanceNormalization", instanceNormalization},
          {"GroupNormalization", groupNormalization}};
}

}  // namespace partita::onnx_import
