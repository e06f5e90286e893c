#include "passes/plan/pricing/recalls.h"

#include "passes/autodiff/activity.h"

namespace partita::passes {

int firstMomentOf(const std::vector<Recall>& recalls) {
  return std::ranges::min(recalls, {}, &Recall::first).first;
}

int lastMomentOf(const std::vector<Recall>& recalls) {
  return std::ranges::max(recalls, {}, &Recall::last).last;
}

std::vector<std::vector<Recall>> findRecalls(const GraphFacts& graph, StepCharges& step) {
  std::vector<std::vector<Recall>> recalls(graph.values.size());
  for (int index = static_cast<int>(graph.ops.size()); index-- > 0;) {
    const OpFacts& op = graph.ops[index];
    const int moment = step.backwardMomentOf(index);
    std::vector<Recall>& ofResult = recalls[op.result];
    if (op.gradient.readsResult)
      ofResult.push_back({{Place::Kind::Result, index}, moment, moment, true});
    const ValueFacts& result = graph.values[op.result];
    const bool isAgain =
        !ofResult.empty() &&
        (result.isRemade || isRecomputed(op.op, *step.job->recompute, result.routed.has_value()));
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

}  // namespace partita::passes
