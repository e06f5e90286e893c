#pragma once

#include "passes/plan/plan_graph.h"

namespace partita::passes {

// Writes a plan's choices into the graph that it was made for, or into a copy of that.
void annotate(mlir::ModuleOp graph, const Plan& plan);

// Gives the search's plans the figures of their finished steps.
class FinishedPlans {
 public:
  FinishedPlans(mlir::ModuleOp graph, Finisher finish)
      : graph_(graph), finish_(std::move(finish)) {}

  // Without a finisher, the plan as it is. Asking for the same plan twice running builds one step.
  Plan of(const Plan& plan);
  Clock::duration timeSpent() const { return spent_; }

 private:
  mlir::ModuleOp graph_;
  Finisher finish_;
  std::optional<Plan> asked_;
  Plan finished_;
  Clock::duration spent_{};
};

}  // namespace partita::passes
