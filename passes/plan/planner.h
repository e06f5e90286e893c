#pragma once

#include "passes/plan/pricer.h"

namespace partita::passes {

// Settles what the decisions leave open.
class Planner {
 public:
  Planner(Decisions decisions, const PlanRequest& request, Pricer& pricer);

  // The fastest plan that fits, or else the one that needs least memory. The jobs are tried in
  // order, and with `takesFirst` the search ends at the first that fits. There are none for
  // inference.
  Plan search(const std::vector<TrainingJob>& jobs, int64_t memoryLimit, bool takesFirst);
  // Of the plan that was searched last.
  void addRunnersUp(Plan& plan);

  Decisions& decisions() { return decisions_; }

 private:
  class Search;

  Decisions decisions_;
  bool overlaps_;
  Pricer& pricer_;
  Step step_;
  SearchSpace settled_;
};

}  // namespace partita::passes
