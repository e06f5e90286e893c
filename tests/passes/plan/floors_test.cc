// A bound that is too high would hide the best plan from the search, and nothing else would show
// it.

#include "passes/plan/search/planner.h"
#include "passes/plan/search/refinement.h"
#include "tests/passes/plan/support.h"

namespace partita::testing {
namespace {

using passes::Setting;

// The solver's answer, or infinity if nothing fits.
solver::Cost solved(const passes::PricedSpace& priced, const passes::StageLoads& loads,
                    int64_t limit) {
  passes::Refinement refinement(priced, loads, /*watchesAll=*/false);
  while (!refinement.isDone()) refinement.hasten(priced, loads, {.memoryLimit = limit});
  return refinement.answer().cost;
}

// Returns the largest share of a plan's time that the floor of its width came to.
double checkFloors(const Graph& graph, const PlanRequest& request, int64_t limit,
                   llvm::ArrayRef<std::pair<int64_t, int64_t>> settings) {
  const mlir::OwningOpRef<mlir::ModuleOp> copy = prepared(graph, request);
  passes::ModelViews model(*copy, request.training);
  passes::SearchContext context(model, request, passes::choosePipelines(request, model));
  passes::WidthFloors floors(context);
  const passes::Jobs jobs = passes::jobsFor(request);
  double closest = 0;
  for (const auto& [stages, microbatches] : settings) {
    Setting setting(context, floors, stages, microbatches);
    for (size_t space = 0; space < setting.spaceCount(); ++space) {
      if (setting.widthOf(space) == 0) continue;
      const std::optional<TrainingJob>& job = jobs[(space + microbatches) % jobs.size()];
      SCOPED_TRACE(concat(stages, " stages, ", microbatches, " microbatches, space ", space));
      const solver::Cost cost =
          solved(setting.price(space, job, setting.loads().back().pipeline().schedule),
                 setting.loads().back(), limit);
      const solver::Cost floor = setting.leastCostByWidth(space, job, limit);
      EXPECT_LE(floor, cost);
      EXPECT_LE(setting.leastCostOfWidth(setting.widthOf(space), job, limit), cost);
      const Setting::Rough rough = setting.roughCosts(space, job, limit);
      EXPECT_LE(setting.boundsWith(rough, space, job, job, limit).back().cost, cost * (1 + 1e-9));
      if (cost < solver::kInfinite) closest = std::max(closest, floor / cost);
    }
  }
  return closest;
}

PlanRequest onTwelve(std::optional<TrainingJob> job) {
  PlanRequest request{
      .devices = 12, .training = std::move(job), .searchesPipeline = true, .dtype = DType::BF16};
  request.cluster.links.front().devices = 4;
  return request;
}

constexpr std::pair<int64_t, int64_t> kSettings[] = {{1, 1}, {1, 5}, {2, 4}, {3, 10}};
constexpr int64_t kAmple = int64_t{1} << 40;

TEST(Floors, LieCloseBelowTheBestPlansOfALargeModel) {
  const Graph graph = fromConfig(
      R"({"model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": 6,
          "hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 32000,
          "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 4096})",
      60, 2048);
  const PlanRequest request = onTwelve(TrainingJob{.loss = Loss::CausalLm});
  EXPECT_GT(checkFloors(graph, request, kAmple, kSettings), 0.9);
  EXPECT_GT(checkFloors(graph, request, int64_t{12} << 30, {{1, 5}, {2, 20}}), 0.5);
}

TEST(Floors, HoldForSmallSlicesAndForWeightsAlongTheSequence) {
  const Graph graph = deepGpt2(5, 20, 500);
  EXPECT_GT(checkFloors(graph, onTwelve(TrainingJob{.loss = Loss::CausalLm}), kAmple, kSettings),
            0);
  EXPECT_GT(checkFloors(graph, onTwelve({}), kAmple, kSettings), 0);
}

TEST(Floors, HoldForExpertsWithUnevenBatchesAndWithIdleExperts) {
  const PlanRequest request = onTwelve(TrainingJob{.loss = Loss::CausalLm});
  const ExpertSizes sizes{.layers = 5, .width = 2048, .inner = 1024, .experts = 64, .slots = 4};
  EXPECT_GT(checkFloors(withExperts(sizes, 20, 2048), request, kAmple, kSettings), 0.75);
  EXPECT_GT(checkFloors(withExperts(sizes, 20, 2), onTwelve({}), kAmple, kSettings), 0);
}

}  // namespace
}  // namespace partita::testing
