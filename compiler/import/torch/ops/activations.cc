#include <cmath>

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/torch/ops/operands.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

Array relu(Call& call) { return apply(Function::Relu, {call.tensor("self")}); }

Array relu6(Call& call) { return atMost(relu(call), 6); }

Array hardTanh(Call& call) {
  const Array x = call.tensor("self");
  const auto bound = [&](const std::string& name, double otherwise) {
    const double number = call.real(name, otherwise);
    return isFloat(x.type) ? number : std::trunc(number);
  };
  return atMost(atLeast(x, bound("min_val", -1)), bound("max_val", 1));
}

Array hardSigmoid(Call& call) { return ramp(call.tensor("self"), 1.0 / 6, 0.5); }

Array hardSwish(Call& call) { return call.tensor("self") * hardSigmoid(call); }

Array leakyRelu(Call& call) {
  const Array x = call.tensor("self");
  return leaky(x, x.scalar(call.real("negative_slope", 0.01)));
}

Array parametricRelu(Call& call) {
  const Array x = call.tensor("self");
  const Array slopes = call.tensor("weight");
  Shape shape(x.rank(), 1);
  if (x.rank() > 1) shape[1] = slopes.size();
  return leaky(x, reshape(slopes, shape));
}

Array reluWithSlopes(Call& call) { return leaky(call.tensor("self"), call.tensor("weight")); }

Array elu(Call& call) {
  const Array x = call.tensor("self");
  const Array unit = exponentialUnit(x, call.real("alpha", 1), x * call.real("input_scale", 1));
  return unit * call.real("scale", 1);
}

Array selu(Call& call) {
  const Array x = call.tensor("self");
  return exponentialUnit(x, kSeluAlpha, x) * kSeluScale;
}

Array celu(Call& call) {
  const Array x = call.tensor("self");
  const double alpha = call.real("alpha", 1);
  return exponentialUnit(x, alpha, x / alpha);
}

Array gelu(Call& call) {
  const std::string form = call.text("approximate", "none");
  if (form != "none" && form != "tanh") refuse("approximates only by tanh");
  return apply(form == "none" ? Function::Gelu : Function::GeluTanh, {call.tensor("self")});
}

Array mishCall(Call& call) { return mish(call.tensor("self")); }

Array softplus(Call& call) {
  // From here on, f32 cannot tell the function from its operand.
  constexpr double kLinear = 20;
  const Array x = call.tensor("self");
  const double beta = call.real("beta", 1);
  const double threshold = call.real("threshold", kLinear);
  const Array scaled = x * beta;
  const Array smooth = apply(Function::Softplus, {scaled}) / beta;
  return threshold >= kLinear ? smooth : where(scaled > threshold, x, smooth);
}

Array logSigmoid(Call& call) { return -apply(Function::Softplus, {-call.tensor("self")}); }

Array gatedLinearUnit(Call& call) {
  const Array x = call.tensor("self");
  const int64_t dim = x.dim(call.integer("dim", -1));
  const int64_t half = x.shape[dim] / 2;
  const Array values = slice(x, dim, 0, half);
  return values * apply(Function::Sigmoid, {slice(x, dim, half, half)});
}

Array threshold(Call& call) {
  const Array x = call.tensor("self");
  const Array isLow = x <= call.operand("threshold", x.type);
  return where(isLow, call.operand("value", x.type), x);
}

template <bool isSoft>
Array shrink(Call& call) {
  const Array x = call.tensor("self");
  const double width = call.real("lambd", 0.5);
  const Array isSmall = absolute(x) <= width;
  return replaced(isSoft ? x - apply(Function::Sign, {x}) * width : x, isSmall, 0);
}

}  // namespace

Translations activationOps() {
  using enum Function;
  // clang-format off
  return {
      {"relu", relu}, {"relu6", relu6}, {"leaky_relu", leakyRelu},
      {"prelu", parametricRelu}, {"_prelu_kernel", reluWithSlopes},
      {"hardtanh", hardTanh}, {"hardsigmoid", hardSigmoid}, {"hardswish", hardSwish},
      {"elu", elu}, {"selu", selu}, {"celu", celu}, {"gelu", gelu},
      {"sigmoid", ofReal<Sigmoid>}, {"special_expit", ofReal<Sigmoid>}, {"silu", ofReal<Silu>},
      {"mish", mishCall}, {"softplus", softplus}, {"glu", gatedLinearUnit},
      {"log_sigmoid", logSigmoid}, {"log_sigmoid_forward", logSigmoid},
      {"threshold", threshold}, {"hardshrink", shrink<false>}, {"softshrink", shrink<true>},
  };
  // clang-format on
}

}  // namespace partita::torch_import
