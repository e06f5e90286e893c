#include "passes/plan/search/loss_chunks.h"

#include "base/support/error.h"
#include "passes/autodiff/logits.h"
#include "passes/plan/constraints/zero.h"

namespace partita::passes {
namespace {

// With fewer rows on a device, a product would wait for its weight.
constexpr int64_t kLeastRows = 512;
// More would save little, and the rows' gradient is put together from them all.
constexpr int64_t kMostChunks = 16;
// Logits are too small to be why a plan pays for memory, unless this many would fill the memory.
constexpr int64_t kMostThatFill = 32;

const PlannedOp& plannedAs(mlir::Operation* op, mlir::ModuleOp graph, const Plan& plan) {
  const auto ops = ir::bodyOf(graph).getOps<ir::FactorOp>();
  const auto found = llvm::find_if(ops, [&](ir::FactorOp other) { return &*other == op; });
  return plan.ops[std::distance(ops.begin(), found)];
}

// Whether the search chose what is slower and only saves memory.
bool paysForMemory(const TrainingJob& asked, const TrainingJob& chosen) {
  return (!asked.recompute && chosen.recompute != Recompute::None) ||
         (!asked.zero && chosen.zero == kLastZeroStage);
}

}  // namespace

void checkLossChunks(mlir::ModuleOp graph, const PlanRequest& request) {
  const std::optional<TrainingJob>& job = request.training;
  if (!job || job->lossChunks.value_or(1) == 1 || !chunkedLogitsOf(graph, *job).empty()) return;
  refuse("--loss-chunks ", *job->lossChunks,
         ": the loss has no logits that can be made a few rows ",
         "at a time. They must come from a product, and be read only row by row, as a ",
         "cross-entropy does; use --loss-chunks 1");
}

int64_t lossChunksToTry(mlir::ModuleOp graph, const PlanRequest& request, const Plan& whole) {
  if (!request.training || request.training->lossChunks) return 1;
  const bool fits = whole.peakBytes.total() <= request.memoryLimit();
  if (fits && !paysForMemory(*request.training, *whole.training)) return 1;
  int64_t bytes = 0, rows = 0;
  for (const Logits& logits : findLogits(graph, kMostChunks)) {
    for (const Logits::Member& member : logits.members) {
      const PlannedOp& op = plannedAs(member.op, graph, whole);
      const ir::FactorRule rule = llvm::cast<ir::FactorOp>(member.op).factorRule();
      if (member.hasClasses) {
        bytes = std::max(bytes, op.resultBytes);
        continue;
      }
      const Shape own = largestLocalShape(whole.mesh, Layout{ir::pick(op.axes, rule.result)},
                                          ir::pick(op.sizes, rule.result));
      rows = std::max(rows, elementCount(own));
    }
  }
  if (fits && bytes < request.memoryLimit() / kMostThatFill) return 1;
  return std::clamp<int64_t>(rows / kLeastRows, 1, kMostChunks);
}

}  // namespace partita::passes
