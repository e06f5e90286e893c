#pragma once

// One bound for all the spaces whose free groups have the same size, their width, whatever their
// sequence groups and microbatches. It prices a single space of a batch so large that no kernel
// and no collective loses anything to its size. A row costs no less in a smaller microbatch, nor
// with its sequence split. A weight costs each microbatch the same, and so does the part of its
// products that does not grow with the rows.

#include "passes/plan/pricing/cost_floor.h"
#include "passes/plan/search/search_context.h"

namespace partita::passes {

class WidthFloors {
 public:
  explicit WidthFloors(SearchContext& context) : context_(context) {}

  // They need a batch of independent rows.
  bool exist();
  // Whether another grouping does all that this one does, with fewer slices of the sequence and
  // as many times more of the rows. The floors must exist.
  bool isOutdone(const Pipeline& pipeline, const Grouping& grouping) const;
  // Only the pipeline's stages and microbatches count.
  const CostFloor& of(const Pipeline& pipeline, int64_t width,
                      const std::optional<TrainingJob>& job);
  // For a batch that is split `slices` ways.
  CostFloor::Scales scalesFor(const Pipeline& pipeline, int64_t slices) const;

 private:
  struct Stage {
    Decisions decisions;
    Pricer pricer, doubledPricer;
    std::map<int64_t, SearchSpace> spaces;  // By width.
    std::map<std::tuple<int64_t, int, Recompute>, CostFloor> floors;
  };

  struct Steps {
    StepCharges whole, kernels;
  };

  bool prepare();
  Stage& stageFor(const Pipeline& priced);
  const Steps& stepsFor(const Pipeline& priced, const std::optional<TrainingJob>& job);

  SearchContext& context_;
  std::mutex mutex_;  // For the two maps. A stage serves one thread.
  std::optional<bool> exist_;
  int64_t largeRows_ = 0;
  GraphFacts large_, doubled_;
  bool prefersRows_ = false;
  std::optional<double> expertRows_;  // The fewest that the whole batch gives one, on average.
  std::map<std::tuple<int64_t, bool, int, Recompute>, Steps> steps_;
  std::map<std::pair<int64_t, int64_t>, Stage> stages_;
  std::vector<CostFloor::Growth> growths_;
};

}  // namespace partita::passes
