#pragma once

// Seeded models, layouts and jobs, each planned and then built.

#include "backend/backend.h"
#include "tests/passes/plan/support.h"

namespace partita::testing {

enum class Models {
  Large,  // GPT-2 and Llama, with widths of 1,024 to 8,192 and sequences of 1,024 to 4,096.
  Small,  // The same, with widths of 64 to 256 and sequences of 16 to 128.
  Mixed,  // buildRandomDenseGraph's few dozen ops of all kinds, on tiny tensors.
};

enum class Layouts {
  Chosen,  // By the search or by a recipe, with or without stages.
  Drawn,   // By --random-strategy.
};

struct BuiltPlan {
  std::string description;
  Plan searched;  // With the search's own figures.
  backend::Summary step;
  Plan finished;  // With the simulator's times.

  // Of the search's figure against the step's: 0.01 is 1% above.
  double timeError() const;
  // The step's is that of its buffers that are live at once.
  double memoryError() const;
};

// Uses up a graph that is `prepared`.
BuiltPlan buildPlan(mlir::ModuleOp graph, const PlanRequest& request);
BuiltPlan buildRandomJob(Models models, Layouts layouts, unsigned seed);

}  // namespace partita::testing
