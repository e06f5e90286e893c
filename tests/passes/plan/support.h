#pragma once

#include "passes/plan/plan_graph.h"
#include "strategy/plan/pin.h"
#include "tests/strategy/refusals.h"
#include "tests/support/graphs.h"

namespace partita::testing {

using passes::PlanRequest;

struct PipelinePins {
  std::optional<int64_t> stages, virtualStages, microbatches;
  std::optional<Segment> segment;
};

inline v1::PlanOptions pinning(const PipelinePins& pins, v1::PlanOptions options = {}) {
  options.pipeline = pins.stages;
  options.virtualStages = pins.virtualStages;
  options.microbatches = pins.microbatches;
  options.segment = pins.segment;
  return options;
}

// A copy as the planner gets it: normalised, and for training with its loss.
mlir::OwningOpRef<mlir::ModuleOp> prepared(const Graph& graph, const PlanRequest& request);
// Plans such a copy, so that the graph can be planned again.
Plan plan(const Graph& graph, const PlanRequest& request);

inline auto planning(const Graph& graph, const PlanRequest& request) {
  return [&graph, request] { plan(graph, request); };
}

// Whether the partitioned graph has the plan's collectives and no others. With `given`, also
// whether it computes what the graph does.
::testing::AssertionResult partitionsAsPlanned(const Graph& graph, const PlanRequest& request,
                                               const ir::NamedTensors* given = nullptr);

const PlannedOp& opNamed(const Plan& plan, const std::string& name);
const PlannedTensor& parameterNamed(const Plan& plan, const std::string& name);
int64_t countOf(const Plan& plan, ReshardKind kind);
std::string notesOf(const Plan& plan);

// x [32, 64] times "weightN" [64, 64] in an op "matmulN", for each N in turn.
Graph matmulChain(const std::vector<int>& numbers, const std::string& stem = "matmul");

// A Hugging Face model without weights.
Graph fromConfig(const std::string& config, int64_t batch, int64_t seq);
Graph gpt2(int64_t batch, int64_t seq);                      // At its full size.
Graph deepGpt2(int64_t layers, int64_t batch, int64_t seq);  // Of width 256.
// Two layers of width 64, with heads of 8.
Graph smallLlama(int heads, int keyHeads, int64_t batch = 8, int64_t seq = 16);
// A Qwen3 with experts, and heads of 64. The layers that `dense` lists, as in "[0, 2]", have none.
struct ExpertSizes {
  int64_t layers = 2, width = 128, inner = 48, experts = 6, slots = 2;
  const char* dense = "[]";
};
Graph withExperts(const ExpertSizes& sizes, int64_t batch, int64_t seq);

}  // namespace partita::testing
