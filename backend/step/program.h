#pragma once

#include "backend/step/buffer_plan.h"

namespace partita::backend {

// A partitioned graph, lowered as far as its statements and buffers.
struct Program {
  Program(mlir::ModuleOp partitioned, const Options& options);

  LocalGraph graph;
  Stages stages;
  Schedule schedule;
  std::vector<BufferPlan> buffers;  // By stage.
};

Summary summarize(const Program& program);

}  // namespace partita::backend
