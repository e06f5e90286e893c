#pragma once

#include "backend/step/builder.h"

namespace partita::backend {

// A partitioned graph's step before its passes: calls and kernels, in the graph's order.
struct LoweredStep {
  LoweredStep(mlir::ModuleOp partitioned, const Options& options);

  // What the manifest lists of a stage, beside its buffers.
  struct StageNodes {
    std::vector<const Node*> lookups;
    std::vector<Output> outputs;
  };

  LocalGraph graph;
  step::StepBuilder builder;  // It owns the step.
  std::vector<StageNodes> stages;
};

}  // namespace partita::backend
