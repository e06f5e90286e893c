#include "compiler/import/arrays/losses.h"

#include <numbers>

#include "compiler/import/arrays/einsum.h"
#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/reductions.h"
#include "compiler/import/torch/ops/operands.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

LossReduction reductionOf(Call& call) {
  const int64_t number = call.integer("reduction", 1);
  if (number < 0 || number > 2) refuse("there is no reduction ", number);
  return static_cast<LossReduction>(number);
}

template <Array (*terms)(Call&)>
Array reduced(Call& call) {
  return reducedLoss(terms(call), reductionOf(call));
}

ClassLoss classLossOf(Call& call, LossReduction reduction) {
  return {.reduction = reduction,
          .weights = call.optionalTensor("weight"),
          .ignored = call.integer("ignore_index", training::kIgnoredLabel),
          .smoothing = call.real("label_smoothing", 0)};
}

Array crossEntropyOf(Call& call, const Array& logits, const ClassLoss& loss) {
  const Array target = call.tensor("target");
  return isFloat(target.type) && target.shape == logits.shape
             ? softCrossEntropy(logits, target, loss)
             : crossEntropy(logits, target, loss);
}

Array crossEntropyCall(Call& call) {
  return crossEntropyOf(call, call.tensor("self"), classLossOf(call, reductionOf(call)));
}

// PyTorch saves memory by taking the rows in chunks. A plan does that by splitting the classes.
Array linearCrossEntropy(Call& call) {
  call.ignore({"batch_chunk_size", "acc_policy", "acc_dtype", "allow_retain_graph",
               "compute_input_grad", "compute_linear_weight_grad", "compute_linear_bias_grad"});
  Array logits =
      call.main(einsum("bi,oi->bo", {call.tensor("input"), call.tensor("linear_weight")}));
  if (call.has("linear_bias")) logits = logits + call.tensor("linear_bias");
  const std::string name = call.text("reduction", "none");
  using enum LossReduction;
  return crossEntropyOf(call, logits,
                        classLossOf(call, name == "mean"  ? Mean
                                          : name == "sum" ? Sum
                                                          : None));
}

Array likelihood(Call& call) {
  return negativeLogLikelihood(call.tensor("self"), call.tensor("target"),
                               classLossOf(call, reductionOf(call)));
}

Array relu(const Array& x) { return apply(Function::Relu, {x}); }

Array softplus(const Array& x) { return apply(Function::Softplus, {x}); }

Array errors(Call& call) {
  const auto [x, target] = realOperands(call, "self", "target");
  return x - target;
}

Array squaredErrors(Call& call) {
  const Array error = errors(call);
  return error * error;
}

Array absoluteErrors(Call& call) { return absolute(errors(call)); }

// Quadratic within `width` of the target, and with a slope of 1 beyond.
Array smoothedErrors(Call& call, double width) {
  if (width == 0) return absoluteErrors(call);
  const Array error = errors(call);
  const Array size = absolute(error);
  return where(size < width, error * error * (0.5 / width), size - 0.5 * width);
}

Array smoothL1(Call& call) { return smoothedErrors(call, call.real("beta", 1)); }

Array huber(Call& call) {
  const double delta = call.real("delta", 1);
  return smoothedErrors(call, delta) * delta;
}

Array weighted(Call& call, const Array& terms) {
  return call.has("weight") ? terms * call.operand("weight", terms.type) : terms;
}

// PyTorch bounds the logarithms in the value, but the divisor in the gradient.
Array binaryCrossEntropy(Call& call) {
  constexpr double kLowestLogarithm = -100;
  constexpr double kLeastDivisor = 1e-12;
  const auto [given, targets] = realOperands(call, "self", "target");
  const Array target = targets.size() == given.size() ? reshape(targets, given.shape) : targets;
  const Array p = call.training() ? withoutGradient(given) : given;
  const Array ofYes = atLeast(apply(Function::Log, {p}), kLowestLogarithm);
  const Array ofNo = atLeast(apply(Function::Log1p, {-p}), kLowestLogarithm);
  const Array terms = (target - 1) * ofNo - target * ofYes;
  if (!call.training()) return weighted(call, terms);
  return weighted(call,
                  withSlope(terms, given, (p - target) / atLeast(p * (1 - p), kLeastDivisor)));
}

Array binaryCrossEntropyOfLogits(Call& call) {
  const auto [x, target] = realOperands(call, "self", "target");
  Array ofYes = softplus(-x);
  if (call.has("pos_weight"))
    ofYes = ofYes * ((call.operand("pos_weight", x.type) - 1) * target + 1);
  return weighted(call, (1 - target) * x + ofYes);
}

Array divergence(Call& call) {
  const auto [x, target] = realOperands(call, "self", "target");
  if (call.flag("log_target", false)) return apply(Function::Exp, {target}) * (target - x);
  return timesLog(target, target) - target * x;
}

Array poisson(Call& call) {
  const auto [x, count] = realOperands(call, "input", "target");
  const double epsilon = call.real("eps");
  Array terms = call.flag("log_input") ? apply(Function::Exp, {x}) - count * x
                                       : x - count * apply(Function::Log, {x + epsilon});
  if (!call.flag("full")) return terms;
  const Array isSmall = count <= 1;
  const Array n = replaced(count, isSmall, 1);
  const Array stirling =
      n * apply(Function::Log, {n}) - n + apply(Function::Log, {n * (2 * std::numbers::pi)}) * 0.5;
  return terms + replaced(stirling, isSmall, 0);
}

Array softMargin(Call& call) {
  const auto [x, target] = realOperands(call, "self", "target");
  return softplus(-(x * target));
}

Array marginRanking(Call& call) {
  const DType type = call.promoted({"input1", "input2", "target"});
  const auto [first, second] = operandsAs(call, type, "input1", "input2");
  const Array shortfall = wrapped(call.operand("target", type) * (second - first));
  return relu(cast(shortfall, call.type()) + call.real("margin", 0));
}

Array hingeEmbedding(Call& call) {
  const auto [x, target] = realOperands(call, "self", "target");
  const Array apart = replaced(relu(call.real("margin", 1) - x), equal(target, 1), 0);
  return apart + replaced(x, equal(target, -1), 0);
}

Array cosineEmbedding(Call& call) {
  constexpr double kLeastSquare = 1e-12;
  const auto [a, b] = realOperands(call, "input1", "input2");
  const Array target = call.operand("target", a.type);
  const auto dot = [](const Array& x, const Array& y) {
    const Array products = x * y;
    return sumOver(products, {products.dim(-1)});
  };
  const Array squares = (dot(a, a) + kLeastSquare) * (dot(b, b) + kLeastSquare);
  const Array cosine = dot(a, b) * apply(Function::Rsqrt, {squares});
  const Array apart = replaced(relu(cosine - call.real("margin", 0)), notEqual(target, -1), 0);
  return where(equal(target, 1), 1 - cosine, apart);
}

Array tripletMargin(Call& call) {
  const auto distance = [&](const std::string& from, const std::string& to) {
    const Array difference =
        withADimension(realDifference(call, from, to) + call.real("eps", 1e-6));
    return vectorNorm(difference, {difference.dim(-1)}, call.real("p", 2),
                      call.training().has_value());
  };
  const Array near = distance("anchor", "positive");
  Array far = distance("anchor", "negative");
  if (call.flag("swap", false)) far = apply(Function::Min, {far, distance("positive", "negative")});
  return relu(near + call.real("margin", 1) - far);
}

Array multiMargin(Call& call) {
  const Array given = withADimension(call.tensor("self"));
  const Array x = given.rank() == 1 ? unsqueeze(given, {0}) : given;
  const Array labels = reshape(call.operand("target", DType::I64), {x.shape[0]});
  const int64_t classes = x.shape[1];
  Array excess = relu(x - unsqueeze(scoreOfLabel(x, labels), {1}) + call.real("margin", 1));
  const double order = call.real("p", 1);
  if (order != 1 && order != 2) refuse("p is ", order, ", but must be 1 or 2");
  if (order == 2) excess = excess * excess;
  const Array isLabel = equal(unsqueeze(labels, {1}), positions(call.builder(), classes));
  Array terms = meanOver(replaced(excess, isLabel, 0), {1});
  if (call.has("weight")) terms = terms * take(withADimension(call.tensor("weight")), labels, 0);
  return reshape(reducedLoss(terms, reductionOf(call)), call.shape());
}

}  // namespace

Translations lossOps() {
  return {
      {"cross_entropy_loss", crossEntropyCall},
      {"torch_nn._linear_cross_entropy_batch_chunked", linearCrossEntropy},
      {"torch_nn._linear_cross_entropy_batch_chunked_no_reduction", linearCrossEntropy},
      {"nll_loss", likelihood},
      {"nll_loss_nd", likelihood},
      {"nll_loss2d", likelihood},
      {"nll_loss_forward", likelihood},
      {"nll_loss2d_forward", likelihood},
      {"mse_loss", reduced<squaredErrors>},
      {"l1_loss", reduced<absoluteErrors>},
      {"smooth_l1_loss", reduced<smoothL1>},
      {"huber_loss", reduced<huber>},
      {"binary_cross_entropy", reduced<binaryCrossEntropy>},
      {"binary_cross_entropy_with_logits", reduced<binaryCrossEntropyOfLogits>},
      {"kl_div", reduced<divergence>},
      {"poisson_nll_loss", reduced<poisson>},
      {"soft_margin_loss", reduced<softMargin>},
      {"margin_ranking_loss", reduced<marginRanking>},
      {"hinge_embedding_loss", reduced<hingeEmbedding>},
      {"cosine_embedding_loss", reduced<cosineEmbedding>},
      {"triplet_margin_loss", reduced<tripletMargin>},
      {"multi_margin_loss", multiMargin},
  };
}

}  // namespace partita::torch_import
