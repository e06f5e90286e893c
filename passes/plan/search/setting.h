#pragma once

// A count of stages and of microbatches, with all that can be searched under them.

#include "passes/plan/pricing/memory_floor.h"
#include "passes/plan/search/pipeline_choices.h"

namespace partita::passes {

// A search space, and the same with its parameters laid out for each ZeRO stage.
struct Spaces {
  SearchSpace open;
  std::map<int, SearchSpace> byZero;
};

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
  Step stepFor(const GraphFacts& graph, const Pipeline& pipeline, std::optional<TrainingJob> job);
  // The same for the searched graph, made once.
  const Step& searchedStepFor(const Pipeline& pipeline, const std::optional<TrainingJob>& job);
  StageLoads loadsFor(const GraphFacts& graph, const Pipeline& pipeline);

  // Microbatches of different sizes mostly have the same ones.
  std::shared_ptr<Spaces> roleSpacesFor(const Decisions& decisions, const Grouping& grouping,
                                        Catalog& catalog);

  // Layouts that values must be held in, whatever else is decided.
  std::map<size_t, Layout>& forcedLayouts() { return forcedLayouts_; }

 private:
  ModelViews& model_;
  PlanRequest request_;
  PipelineChoices choices_;
  std::map<int64_t, Catalog> catalogs_;
  std::map<std::tuple<int64_t, bool, int, Recompute>, Step> steps_;
  Forms forms_;
  std::map<std::pair<Grouping, Shape>, std::shared_ptr<Spaces>> roleSpaces_;
  Shape unitWeights_;
  std::map<std::pair<int64_t, int64_t>, Cut> cuts_;
  std::map<size_t, Layout> forcedLayouts_;
};

class Setting {
 public:
  Setting(SearchContext& context, int64_t stages, int64_t microbatches);

  const Decisions& decisions() const { return decisions_; }
  size_t spaceCount() const { return spaces_.size(); }
  // One for each count of virtual stages.
  const std::vector<StageLoads>& loads() const { return loads_; }

  // Bounds, with one number for each of the loads. The first is far quicker than the second, and
  // that than pricing. The costs of a job bound those of any that recomputes more.
  std::vector<solver::Cost> leastKernelCosts(size_t space);
  std::vector<solver::Cost> roughCosts(size_t space, const std::optional<TrainingJob>& job,
                                       std::vector<ByPart>& weights);
  // What computing ops again adds at the least.
  ByPart leastRepeatCosts(size_t space, const std::optional<TrainingJob>& job);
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
  std::map<const Step*, MemoryFloor> floors_;
  std::vector<StageLoads> loads_;
};

}  // namespace partita::passes
