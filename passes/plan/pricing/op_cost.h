#pragma once

#include "passes/plan/facts/trial_step.h"
#include "strategy/cost/cost_model.h"

namespace partita::passes {

struct OpCost {
  double seconds = 0;
  std::array<double, 2> operandSeconds{};  // The part that is a dot's product for each gradient.
  Shape scratchBytes;
  int64_t workspaceBytes = 0;  // That a library keeps once it has run this.
  // A composite that is split along what it normalises all-reduces this many bytes, once each.
  Axes group;
  Shape allReducedBytes;
  double splitSeconds = 0;  // The part of its time that this adds.
  // A ring sends this much round `group`, and takes so long over it, hidden or not.
  int64_t passedBytes = 0;
  double passingSeconds = 0;
};

// The op's launches in one pass of the trial step, at the sizes of the slowest device's slices.
OpCost costOf(const OpFacts& op, const TrialOp& trial, Phase phase, const ir::Strategy& strategy,
              const CostModel& model);

// The op that stands for all the expert layers' groups of devices, or -1.
int firstGroupedDotOf(const GraphFacts& graph);
// What NCCL takes for the groups of devices that a grouped product's strategy adds to the usual
// ones.
int64_t groupBytesOf(const OpFacts& product, const ir::Strategy& strategy, bool isPipelined,
                     const CostModel& model);

}  // namespace partita::passes
