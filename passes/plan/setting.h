#pragma once

// A count of stages and of microbatches, with all that can be searched under them.

#include "passes/plan/pipeline_choices.h"
#include "passes/plan/pricer.h"

namespace partita::passes {

// What the settings of one request share.
class SearchContext {
 public:
  SearchContext(ModelViews& model, PlanRequest request, PipelineChoices choices);

  ModelViews& model() const { return model_; }
  const PlanRequest& request() const { return request_; }
  const PipelineChoices& choices() const { return choices_; }
  const Units& units() const { return model_.units(choices_.grain); }

  Catalog& catalogFor(int64_t stages);
  CostModel costModelFor(int64_t stages);
  Step stepFor(const GraphFacts& graph, const Pipeline& pipeline,
               std::optional<TrainingJob> job) const;
  // The same for the searched graph, made once.
  const Step& searchedStepFor(const Pipeline& pipeline, const std::optional<TrainingJob>& job);
  StageLoads loadsFor(const GraphFacts& graph, const Pipeline& pipeline);

  // Layouts that values must be held in, whatever else is decided.
  std::map<size_t, Layout>& forcedLayouts() { return forcedLayouts_; }

 private:
  ModelViews& model_;
  PlanRequest request_;
  PipelineChoices choices_;
  std::map<int64_t, Catalog> catalogs_;
  std::map<std::tuple<int64_t, bool, int, Recompute>, Step> steps_;
  Shape unitWeights_;
  std::map<std::pair<int64_t, int64_t>, Cut> cuts_;
  std::map<size_t, Layout> forcedLayouts_;
};

class Setting {
 public:
  // No plan of a space and a job beats these, under any of the loads.
  struct Floor {
    solver::Cost cost = solver::kInfinite;  // Among the loads that may fit the limit.
    int64_t peak = std::numeric_limits<int64_t>::max();
  };

  Setting(SearchContext& context, int64_t stages, int64_t microbatches);

  const Decisions& decisions() const { return decisions_; }
  size_t spaceCount() const { return spaces_.size(); }
  // One for each count of virtual stages.
  const std::vector<StageLoads>& loads() const { return loads_; }

  // Far quicker than pricing: it counts only kernels, and buffers that are split as far as can be.
  Floor floorOf(size_t space, const std::optional<TrainingJob>& job, int64_t memoryLimit);
  SearchSpace spaceFor(size_t space, const std::optional<TrainingJob>& job);
  PricedSpace price(size_t space, const std::optional<TrainingJob>& job);

 private:
  void addSpaces(const Decisions& decisions);
  int64_t leastElementsOf(const SearchSpace& space, const Step& step, const ValueFacts& value,
                          const Charge& buffer);

  SearchContext& context_;
  Pipeline pipeline_;  // Without virtual stages.
  const GraphFacts& graph_;
  Decisions decisions_;
  Pricer pricer_;
  std::vector<SearchSpace> spaces_;
  std::vector<StageLoads> loads_;
};

}  // namespace partita::passes
