#pragma once

// The one place where a finished step gets its time: streams, waits, microbatches and stages.

#include "backend/backend.h"
#include "base/program/launch_list.h"
#include "strategy/cost/cost_model.h"
#include "strategy/plan/plan.h"

namespace partita::passes {

struct SimulatedStep {
  double seconds = 0;
  // By stage and launch: how long one run of it holds up the main stream. A transfer on the side
  // stream slows the kernels beside it, and its wait takes whatever of it they did not hide.
  std::vector<std::vector<double>> launchSeconds;
  std::vector<PlannedChunk> chunks;  // Empty without a pipeline.

  size_t busiestStage = 0;
  double communicationSeconds = 0;  // Of that stage: in collectives, their waits, and sends.
  double bubbleSeconds = 0;         // And idle.
};

SimulatedStep simulateStep(const backend::Summary& step, const Pipeline& pipeline, bool trains,
                           const CostModel& model);

// For launches.json: each launch with its roofline and its simulated time.
LaunchList listLaunches(const backend::Summary& step, const CostModel& model);

}  // namespace partita::passes
