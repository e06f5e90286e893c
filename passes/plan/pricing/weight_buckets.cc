#include "passes/plan/pricing/weight_buckets.h"

#include "base/program/buckets.h"
#include "passes/plan/constraints/zero.h"
#include "passes/plan/pricing/launch_cost.h"
#include "passes/plan/pricing/op_cost.h"

namespace partita::passes {
namespace {

// A gradient is summed in f32, and so counts as this many gathers of a weight in half precision.
double gathersInSum(const ValueFacts& weight) {
  return static_cast<double>(byteWidth(DType::F32)) / static_cast<double>(weight.elementBytes);
}

int64_t bytesOf(const ValueFacts& value) {
  return bytesFor(elementCount(value.shape), value.bytesInPlaceOf(value.elementBytes));
}

// What the op's launches take with no work to do.
double idleSecondsOf(const TrialOp& op, const CostModel& model) {
  double seconds = 0;
  for (const TrialLaunch& launch :
       llvm::concat<const TrialLaunch>(op.forward.launches, op.backward.launches)) {
    const backend::Work least{
        .kind = launch.kind, .batch = 1, .m = 1, .n = 1, .k = 1, .valueWidth = 1};
    seconds += secondsOf(least, model) / (launch.product ? launch.product->width : 1);
  }
  return seconds;
}

}  // namespace

WeightBuckets::WeightBuckets(const GraphFacts& graph, const StepCharges& step, bool overlaps,
                             const CostModel& model)
    : step_(step), ops_(static_cast<int>(graph.ops.size())) {
  if (!overlaps) return;
  Shape bytes(graph.ops.size());
  for (const ValueFacts& value : graph.values) {
    if (!value.mainUse) continue;
    bytes[value.uses.front().op] += bytesOf(value);
    totalBytes_ += std::ssize(graph.parts[value.parts.home].members) * bytesOf(value);
  }
  std::map<int, std::array<double, 3>> secondsByForm;
  double idleSeconds = 0, allSeconds = 0;
  int64_t filled = totalBytes_;
  std::vector<int> jointOperands;
  for (auto [index, op] : llvm::enumerate(graph.ops)) {
    // The weights of a joint product travel together.
    const bool isJoint = llvm::any_of(
        step.trial[index]->forward.launches,
        [](const TrialLaunch& launch) { return launch.product && launch.product->width > 1; });
    const bool goesOn =
        isJoint && !ir::common(std::exchange(jointOperands, op.operands), op.operands).empty();
    if (bytes[index] > 0 && !goesOn && isBucketFull(filled, totalBytes_)) {
      starts_.push_back(static_cast<int>(index));
      buckets_.emplace_back();
      filled = 0;
    }
    filled += bytes[index];
    if (buckets_.empty()) continue;
    const TrialOp& trial = *step.trial[index];
    const auto [known, isNew] = secondsByForm.try_emplace(trial.form);
    if (isNew) {
      const ir::Strategy whole(op.rule.sizes.size());
      known->second = {costOf(op, trial, Phase::Forward, whole, model).seconds,
                       costOf(op, trial, Phase::Backward, whole, model).seconds,
                       idleSecondsOf(trial, model)};
    }
    const auto [forward, backward, idle] = known->second;
    idleSeconds += idle;
    allSeconds += forward + backward;
    const double repeated = step.isRecomputed[index] ? std::min(forward, backward) : 0;
    Bucket& bucket = buckets_.back();
    bucket = {static_cast<double>(filled), bucket.forward + forward, bucket.repeated + repeated,
              bucket.backward + backward - repeated};
  }
  if (allSeconds > 0) fixedShare_ = std::min(idleSeconds / allSeconds, 1.0);
}

WeightBuckets::Bucket WeightBuckets::at(int bucket) const {
  return bucket >= 0 && bucket < std::ssize(buckets_) ? buckets_[bucket] : Bucket();
}

Overlap WeightBuckets::overlapOf(const ValueFacts& weight, double seconds, double bytes) const {
  if (buckets_.empty()) return {};
  const auto own = static_cast<double>(bytesOf(weight));
  return {own / static_cast<double>(totalBytes_), seconds * own / std::max(bytes, own),
          fixedShare_};
}

// A bucket of weights sets off as the one before it is due.
Overlap WeightBuckets::ofGather(const ValueFacts& weight, int op, Phase phase) const {
  const int bucket = bucketOf(op);
  const double bytes = at(bucket).bytes;
  if (phase == Phase::Forward) return overlapOf(weight, at(bucket - 1).forward, bytes);
  if (step_.isRecomputed[op]) {
    // The first of a block runs beside the end of the next block's gradient.
    const double before = at(bucket - 1).repeated;
    return overlapOf(weight, before > 0 ? before : at(bucket).backward, bytes);
  }
  if (bucket + 1 == std::ssize(buckets_)) return overlapOf(weight, at(bucket).forward, bytes);
  return overlapOf(weight, at(bucket + 1).backward,
                   bytes + gathersInSum(weight) * at(bucket + 2).bytes);
}

// A sum shares the side stream with a gather if there is one, or else with the next sum.
Overlap WeightBuckets::ofSum(const ValueFacts& weight) const {
  static_assert(kBucketsInFlight == 2);
  const int op = weight.uses.front().op, bucket = bucketOf(op);
  const Bucket next = at(bucket - 1), later = at(bucket - 2);
  if (step_.job->zero == kLastZeroStage && next.repeated < next.forward / 2)
    return overlapOf(weight, next.backward, at(bucket).bytes + later.bytes / gathersInSum(weight));
  return overlapOf(weight, next.backward + later.backward, at(bucket).bytes + next.bytes);
}

int WeightBuckets::bucketOf(int op) const {
  return static_cast<int>(std::ranges::upper_bound(starts_, op) - starts_.begin()) - 1;
}

int WeightBuckets::startBefore(int op, int count) const {
  if (starts_.empty()) return op;
  return bucketOf(op) < count ? 0 : starts_[bucketOf(op) - count];
}

int WeightBuckets::endAfter(int op) const {
  if (starts_.empty()) return op;
  return (bucketOf(op) + 2 < std::ssize(starts_) ? starts_[bucketOf(op) + 2] : ops_) - 1;
}

}  // namespace partita::passes
