#include "passes/plan/pricing/recalls.h"

#include "base/program/buckets.h"
#include "passes/autodiff/activity.h"

namespace partita::passes {

int firstMomentOf(const std::vector<Recall>& recalls) {
  return std::ranges::min(recalls, {}, &Recall::first).first;
}

int lastMomentOf(const std::vector<Recall>& recalls) {
  return std::ranges::max(recalls, {}, &Recall::last).last;
}

std::vector<std::vector<Recall>> findRecalls(const GraphFacts& graph, Step& step) {
  std::vector<std::vector<Recall>> recalls(graph.values.size());
  for (int index = static_cast<int>(graph.ops.size()); index-- > 0;) {
    const OpFacts& op = graph.ops[index];
    const int moment = step.backwardMomentOf(index);
    std::vector<Recall>& ofResult = recalls[op.result];
    if (op.gradient.readsResult)
      ofResult.push_back({{Place::Kind::Result, index}, moment, moment, true});
    const bool isAgain = !ofResult.empty() && isRecomputed(op.op, *step.job->recompute);
    step.isRecomputed[index] = isAgain;
    step.isSaved[index] = !ofResult.empty() && !isAgain;
    const int first = isAgain ? firstMomentOf(ofResult) : moment;
    for (int operand = static_cast<int>(op.operands.size()); operand-- > 0;) {
      const bool isRead = op.gradient.reads(operand);
      if (op.operands[operand] == kMadeInPlace || op.repeats(operand) || !(isRead || isAgain))
        continue;
      recalls[op.operands[operand]].push_back(
          {readOf({index, operand}), first, isRead ? moment : first, isRead});
    }
  }
  llvm::for_each(recalls, std::ranges::reverse);
  return recalls;
}

Buckets::Buckets(const GraphFacts& graph, bool overlaps)
    : ops_(static_cast<int>(graph.ops.size())) {
  if (!overlaps) return;
  Shape bytes(graph.ops.size());
  int64_t total = 0;
  for (const ValueFacts& value : graph.values) {
    if (!value.mainUse) continue;
    bytes[value.mainUse->op] += elementCount(value.shape) * value.elementBytes;
    total += elementCount(value.shape) * value.elementBytes;
  }
  const int64_t limit = bucketBytesFor(total);
  int64_t filled = limit;
  for (int op = 0; op < ops_; ++op) {
    if (bytes[op] > 0 && filled >= limit) {
      starts_.push_back(op);
      filled = 0;
    }
    filled += bytes[op];
  }
}

int Buckets::bucketOf(int op) const {
  return static_cast<int>(std::ranges::upper_bound(starts_, op) - starts_.begin()) - 1;
}

int Buckets::startBefore(int op, int count) const {
  if (starts_.empty()) return op;
  return bucketOf(op) < count ? 0 : starts_[bucketOf(op) - count];
}

int Buckets::endAfter(int op) const {
  if (starts_.empty()) return op;
  return (bucketOf(op) + 2 < std::ssize(starts_) ? starts_[bucketOf(op) + 2] : ops_) - 1;
}

}  // namespace partita::passes
