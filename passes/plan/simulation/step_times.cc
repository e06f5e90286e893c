#include "passes/plan/simulation/step_times.h"

#include "passes/plan/facts/launch_owners.h"
#include "passes/plan/simulation/simulator.h"

namespace partita::passes {
namespace {

std::vector<PlannedCollective> listCollectives(const backend::Summary& step,
                                               const CostModel& model) {
  std::vector<PlannedCollective> list;
  std::map<std::tuple<ReshardKind, int64_t, int64_t>, size_t> places;
  const auto add = [&](const PlannedCollective& some, int64_t turns, double seconds) {
    const auto [place, isNew] =
        places.try_emplace({some.kind, some.groupSize, some.bytes}, list.size());
    if (isNew) list.push_back(some);
    list[place->second].count += turns;
    list[place->second].seconds += static_cast<double>(turns) * seconds;
  };
  for (const backend::StepCollective& some : step.eachCollective) {
    add({some.kind, model.mesh().size(some.group), some.bytes, 0, 0, some.name}, some.turns,
        model.collectiveSeconds(some.kind, some.group, some.bytes));
  }
  for (const backend::StepSend& send : step.sends) {
    add({ReshardKind::Send, 2, send.bytes, 0, 0, send.name}, send.turns,
        model.slowestSendSeconds(send.bytes));
  }
  for (const backend::StageSum& sum : step.stageSums) {
    add({ReshardKind::AllReduce, std::ssize(sum.stages), sum.bytes, 0, 0, sum.name}, 1,
        model.stageSumSeconds(std::ssize(sum.stages), sum.bytes));
  }
  return list;
}

// The step knows a collective by the op that needs it, and the plan by the value that it moves. So
// each op keeps the time of its own transfers, less its share of what kernels hid.
void shareOutTransfers(double exposedSeconds, Plan& plan) {
  double total = 0;
  for (PlannedOp& op : plan.ops) {
    op.reshardSeconds = 0;
    for (const Transfer& transfer : op.transfers)
      op.reshardSeconds += transfer.kind == ReshardKind::Send ? 0 : transfer.seconds;
    total += op.reshardSeconds;
  }
  if (total <= exposedSeconds) return;
  for (PlannedOp& op : plan.ops) op.reshardSeconds *= exposedSeconds / total;
}

}  // namespace

void takeStepTimes(const backend::Summary& step, Plan& plan) {
  const CostModel model(plan.cluster, plan.mesh, plan.pipeline.stages);
  SimulatedStep simulated = simulateStep(step, plan.pipeline, plan.training.has_value(), model);
  plan.stepSeconds = simulated.seconds;
  plan.communicationSeconds = simulated.communicationSeconds;
  plan.bubbleSeconds = simulated.bubbleSeconds;
  plan.chunks = std::move(simulated.chunks);
  plan.collectives = listCollectives(step, model);

  plan.updateSeconds = 0;
  for (PlannedOp& op : plan.ops) op.seconds = op.backwardSeconds = 0;
  double exposed = 0;
  const OpNames names(plan.ops);
  for (auto [index, stage] : llvm::enumerate(step.stages)) {
    for (auto [launch, owner, once] : llvm::zip(stage.launches, names.ownersOf(stage.launches),
                                                simulated.launchSeconds[index])) {
      const double seconds = static_cast<double>(launch.turns) * once;
      if (!computes(launch)) {
        exposed += seconds;
      } else if (owner.op != LaunchOwner::kNoOp) {
        PlannedOp& op = plan.ops[owner.op];
        (owner.phase == Phase::Forward ? op.seconds : op.backwardSeconds) += seconds;
      } else if (owner.phase == Phase::Update && index == simulated.busiestStage) {
        plan.updateSeconds += seconds;
      }
    }
  }
  shareOutTransfers(exposed, plan);
}

}  // namespace partita::passes
