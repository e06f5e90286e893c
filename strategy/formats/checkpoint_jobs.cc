#include "strategy/formats/checkpoint_jobs.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/plan/parallelism.h"
#include "strategy/plan/ring_axes.h"

namespace partita {
namespace {

bool isRing(const PlannedOp& op) { return withoutRingAxes(op.axes) != op.axes; }

}  // namespace

ScheduleKind scheduleNamed(std::string_view name, bool trainsInStages) {
  using enum ScheduleKind;
  if (name == nameOf(OneForwardOneBackward)) return OneForwardOneBackward;
  if (name != nameOf(ZeroBubble)) {
    refuse("its pipeline's schedule is \"", printable(name), "\", and not 1f1b or zero-bubble");
  }
  if (!trainsInStages) {
    refuse("its pipeline's schedule is zero-bubble, which needs training and two stages; use 1f1b");
  }
  return ZeroBubble;
}

int oldestVersionFor(const Plan& plan) {
  if (plan.training && (plan.training->loss == Loss::Output || plan.training->lossChunks)) return 3;
  const bool knowsExperts = hasExperts(plan) || (plan.training && plan.training->routerLoss);
  if (recordsSchedule(plan) || knowsExperts || std::ranges::any_of(plan.ops, isRing)) return 3;
  return recordsPipeline(plan) || plan.generation ? 2 : 1;
}

}  // namespace partita
