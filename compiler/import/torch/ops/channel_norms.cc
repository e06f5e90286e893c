// Batch, instance and group norms.

#include "compiler/import/arrays/channel_norms.h"

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/reductions.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

Affine affineOf(Call& call) { return {call.optionalTensor("weight"), call.optionalTensor("bias")}; }

Moments storedMoments(Call& call) {
  return {withoutGradient(call.tensor("running_mean")),
          withoutGradient(call.tensor("running_var"))};
}

// The running statistics, moved towards those of `count` values each.
Moments tracked(Call& call, const Moments& now, int64_t count) {
  if (count < 2) refuse("has one value a channel to train on; use a larger batch");
  const double momentum = call.real("momentum");
  const double unbiasing = static_cast<double>(count) / static_cast<double>(count - 1);
  const auto moved = [&](const Array& old, const Array& change) {
    const Array next = old * (1 - momentum) + change;
    // An evaluation may call this norm again, and must then find the old ones.
    return call.training() ? whileTraining(next, old) : next;
  };
  return {moved(call.tensor("running_mean"), now.mean * momentum),
          moved(call.tensor("running_var"), now.variance * (momentum * unbiasing))};
}

void overwriteStatistics(Call& call, const Moments& next) {
  call.overwrite("running_mean", next.mean);
  call.overwrite("running_var", next.variance);
}

// What PyTorch saves for its backward pass, as the second and third results.
void giveSaved(Call& call, const Moments& moments, double epsilon) {
  if (call.wants(1)) call.give(1, withoutGradient(moments.mean));
  if (!call.wants(2)) return;
  call.give(2, withoutGradient(apply(Function::Rsqrt, {moments.variance + epsilon})));
}

// A functional op gives the next statistics as its last two results, and leaves the old ones.
Array batchNorm(Call& call, bool usesBatch, bool isFunctional) {
  const Array x = call.tensor("input");
  const double epsilon = call.real("eps");
  call.ignore({"momentum", "cudnn_enabled"});
  std::optional<Moments> next;
  Moments moments = usesBatch ? momentsOf(x) : storedMoments(call);
  if (usesBatch) giveSaved(call, moments, epsilon);
  if (usesBatch && call.has("running_mean")) {
    next = tracked(call, moments, countInChannel(x));
    if (!isFunctional) overwriteStatistics(call, *next);
    if (call.training()) {
      const Moments stored = storedMoments(call);
      moments = {whileTraining(moments.mean, stored.mean),
                 whileTraining(moments.variance, stored.variance)};
    }
  }
  // What only a backward pass would need is empty.
  for (size_t result = 1; result < call.resultCount(); ++result) {
    if (!call.wants(result) || elementCount(call.shape(result)) > 0) continue;
    call.give(result, Array::empty(call.builder(), call.type(result), call.shape(result)));
  }
  if (isFunctional && call.resultCount() > 2) {
    call.give(call.resultCount() - 2, next ? next->mean : call.tensor("running_mean"));
    call.give(call.resultCount() - 1, next ? next->variance : call.tensor("running_var"));
  }
  return normalized(x, moments, epsilon, affineOf(call));
}

template <bool isFunctional>
Array batchNormByFlag(Call& call) {
  return batchNorm(call, call.flag("training"), isFunctional);
}

template <bool isFunctional>
Array updatingBatchNorm(Call& call) {
  return batchNorm(call, true, isFunctional);
}

Array frozenBatchNorm(Call& call) { return batchNorm(call, false, false); }

// [batch, the second dimension].
Moments momentsOfEach(const Array& x) {
  const Dims rest = x.dimsFrom(2);
  const Array mean = meanOver(x, rest), centered = x - unsqueeze(mean, rest);
  return {mean, meanOver(centered * centered, rest)};
}

Array instanceNorm(Call& call) {
  const Array x = call.tensor("input");
  const double epsilon = call.real("eps");
  call.ignore({"momentum", "cudnn_enabled"});
  if (!call.flag("use_input_stats")) return batchNorm(call, false, false);
  Array y = call.main(standardized(x, epsilon));
  if (call.has("running_mean")) {
    const Moments each = momentsOfEach(x);
    overwriteStatistics(call,
                        tracked(call, {meanOver(each.mean, {0}), meanOver(each.variance, {0})},
                                sizeAlong(x, x.dimsFrom(2))));
    if (call.training()) y = whileTraining(y, normalized(x, storedMoments(call), epsilon, {}));
  }
  return affineOf(call)(y);
}

Array groupNorm(Call& call) {
  const Array x = call.tensor("input");
  const double epsilon = call.real("eps", 1e-5);
  call.ignore({"cudnn_enabled", "N", "C", "HxW"});
  const Array groups = inGroups(x, call.integer(call.has("group") ? "group" : "num_groups"));
  // Unlike the other norms' statistics, these have gradients.
  if (call.wants(1) || call.wants(2)) {
    const Moments moments = momentsOfEach(groups);
    call.give(1, moments.mean);
    call.give(2, apply(Function::Rsqrt, {moments.variance + epsilon}));
  }
  return affineOf(call)(reshape(call.main(standardized(groups, epsilon)), x.shape));
}

Array shuffleChannels(Call& call) {
  const Array x = call.tensor("self"), groups = inGroups(x, call.integer("groups"));
  Dims order = groups.dimsFrom(0);
  std::swap(order[1], order[2]);
  return reshape(transpose(groups, order), x.shape);
}

}  // namespace

Translations channelNormOps() {
  return {{"batch_norm", batchNormByFlag<false>},
          {"native_batch_norm", batchNormByFlag<false>},
          {"_batch_norm_impl_index", batchNormByFlag<false>},
          {"_native_batch_norm_legit", batchNormByFlag<false>},
          {"_native_batch_norm_legit_functional", batchNormByFlag<true>},
          {"_native_batch_norm_legit_no_training", frozenBatchNorm},
          {"_batch_norm_no_update", frozenBatchNorm},
          {"_batch_norm_with_update", updatingBatchNorm<false>},
          {"_batch_norm_with_update_functional", updatingBatchNorm<true>},
          {"instance_norm", instanceNorm},
          {"group_norm", groupNorm},
          {"native_group_norm", groupNorm},
          {"channel_shuffle", shuffleChannels},
          {"native_channel_shuffle", shuffleChannels}};
}

}  // namespace partita::torch_import
