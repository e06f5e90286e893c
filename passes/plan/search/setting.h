#pragma once

// A count of stages and of microbatches, with all that can be searched under them.

#include "passes/plan/pricing/memory_floor.h"
#include "passes/plan/search/search_context.h"

namespace partita::passes {

class Setting {
 public:
  Setting(SearchContext& context, int64_t stages, int64_t microbatches);

  const Decisions& decisions() const { return decisions_; }
  size_t spaceCount() const { return spaces_.size(); }
  // One for each count of virtual stages.
  const std::vector<StageLoads>& loads() const { return loads_; }

  // Bounds, with one number for each of the loads. The first is far quicker than the second, and
  // that than pricing. The costs of a job bound those of any that recomputes more.
  std::vector<solver::Cost> leastKernelCosts(size_t space, const std::optional<TrainingJob>& job);
  std::vector<solver::Cost> roughCosts(size_t space, const std::optional<TrainingJob>& job,
                                       std::vector<ByPart>& weights);
  // Of each part's kernels, under the best strategies.
  ByPart leastPartCosts(size_t space, const std::optional<TrainingJob>& job);
  Shape leastPeaks(size_t space, const std::optional<TrainingJob>& job);

  const SearchSpace& spaceFor(size_t space, const std::optional<TrainingJob>& job);
  PricedSpace price(size_t space, const std::optional<TrainingJob>& job);

 private:
  void addSpaces(const Decisions& decisions);

  SearchContext& context_;
  Pipeline pipeline_;  // Without virtual stages.
  const GraphFacts& graph_;
  Decisions decisions_;
  Pricer pricer_;
  std::vector<std::shared_ptr<Spaces>> spaces_;
  std::map<size_t, Shape> readElements_;  // By space.
  std::map<const StepCharges*, MemoryFloor> floors_;
  std::vector<StageLoads> loads_;
};

}  // namespace partita::passes
