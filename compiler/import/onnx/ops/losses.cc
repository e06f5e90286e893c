// NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.

#include "compiler/import/arrays/losses.h"

#include "compiler/import/arrays/reductions.h"
#include "compiler/import/onnx/ops/ops.h"

namespace partita::onnx_import {
namespace {

ClassLoss classLossOf(Call& call) {
  const Array scores = call.operand(0);
  if (scores.rank() < 2) refuse("the scores ", toString(scores.shape), " have no rows");
  const std::string reduction = call.choice("reduction", {"mean", "sum", "none"});
  ClassLoss loss{.reduction = reduction == "mean"  ? LossReduction::Mean
                              : reduction == "sum" ? LossReduction::Sum
                                                   : LossReduction::None};
  if (call.has(2)) loss.weights = call.operand(2);
  if (const auto* ignored = call.find<int64_t>("ignore_index")) loss.ignored = *ignored;
  return loss;
}

// Whatever the types of the weights and the count, a loss has that of its scores.
Array likeScores(Call& call, Array loss) {
  loss.type = call.operand(0).type;
  return loss;
}

Array likelihoodLoss(Call& call) {
  const ClassLoss loss = classLossOf(call);
  return likeScores(call, negativeLogLikelihood(call.operand(0), call.operand(1), loss));
}

Array crossEntropyLoss(Call& call) {
  const ClassLoss loss = classLossOf(call);
  if (call.wants(1)) call.give(1, softmax(call.operand(0), {1}, /*isLog=*/true));
  return likeScores(call, crossEntropy(call.operand(0), call.operand(1), loss));
}

}  // namespace

Translations lossOps() {
  return {{"NegativeLogLikelihoodLoss", likelihoodLoss},
          {"SoftmaxCrossEntropyLoss", crossEntropyLoss}};
}

}  // namespace partita::onnx_import
