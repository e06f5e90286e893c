// Norms of [batch, channels, space...], with a scale and a bias for each channel.

#include "compiler/import/onnx/ops/ops.h"
#include "ir/dialect/annotations.h"

namespace partita::onnx_import {
namespace {

Array affine(Call& call, const Array& x) {
  return x * alongChannels(call.operand(1), x) + alongChannels(call.operand(2), x);
}

// Null unless the array is an initializer, or a cast or a copy of one.
ir::ParameterOp parameterBehind(const Array& array) {
  mlir::Operation* source = array.held().getDefiningOp();
  while (source->getNumOperands() == 1) source = source->getOperand(0).getDefiningOp();
  return llvm::dyn_cast<ir::ParameterOp>(source);
}

// Stored statistics are initializers, but no optimizer may change them.
Array statistic(Call& call, size_t operand, const Array& x) {
  const Array values = call.operand(operand);
  if (const ir::ParameterOp parameter = parameterBehind(values)) ir::detach(parameter);
  return alongChannels(values, x);
}

// A mean and a variance for each channel.
struct Moments {
  Array mean, variance;
};

int64_t countInChannel(const Array& x) { return x.size() / x.shape[1]; }

Moments momentsOf(const Array& x) {
  Dims others = x.dimsFrom(0);
  others.erase(others.begin() + 1);
  const auto meanOf = [&](const Array& values) {
    return reduce(Combiner::Sum, values, others) / x.scalar(countInChannel(x));
  };
  const Array mean = meanOf(x), centered = x - alongChannels(mean, x);
  return {mean, meanOf(centered * centered)};
}

// False while a training program evaluates.
Array isTraining(Call& call) {
  mlir::Block& body = *call.operand(0).held().getParentBlock();
  auto input = llvm::dyn_cast<ir::InputOp>(body.front());
  if (!input || input.getLabel() != training::kDrops) {
    input = call.builder().input(training::kDrops, {}, DType::Bool, 1).getDefiningOp<ir::InputOp>();
    input->moveBefore(&body.front());
  }
  return {&call.builder(), DType::Bool, {}, input};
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
  return where(isTraining(call), now, stored);
}

Array byOwnStatistics(Call& call, const Array& x, double epsilon, double momentum) {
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
  return (x - alongChannels(moments.mean, x)) *
         alongChannels(apply(Function::Rsqrt, {plus(moments.variance, epsilon)}), x);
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
