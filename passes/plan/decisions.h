#pragma once

// What is settled before the search. Each function here leaves alone the ops that are already
// decided, so they run strongest first.

#include "passes/plan/graph_facts.h"
#include "passes/plan/plan_graph.h"

namespace partita::passes {

// With neither counts nor axes, the search decides.
struct Decision {
  std::optional<Shape> counts;  // Of slices, one a factor; the search picks the axes.
  std::optional<ir::Strategy> axes;
  Source source = Source::Search;
  Source chosenBy = Source::Search;

  static Decision byAxes(ir::Strategy axes, Source source) {
    return {std::nullopt, std::move(axes), source, source};
  }
  bool isOpen() const { return !counts && !axes; }
};

struct Decisions {
  Decisions(const GraphFacts& facts, Mesh mesh)
      : graph(facts),
        mesh(std::move(mesh)),
        ops(facts.ops.size()),
        held(facts.values.size()),
        optimizers(facts.values.size()) {}

  const GraphFacts& graph;
  Mesh mesh;
  std::vector<Decision> ops;
  std::vector<std::optional<Layout>> held, optimizers;  // One a value.
  std::optional<uint64_t> optimizerSeed;  // For drawing the optimizer layouts that are open.
  // Sequence parallelism: other strategies for some of a recipe's ops, to take all or none of.
  std::vector<std::pair<size_t, ir::Strategy>> alongSequence;
  std::vector<std::string> notes;
};

// Refuses a checkpoint for another device count, unless it may be adapted.
Mesh meshOf(const PlanRequest& request);

void applyShardFlags(const std::vector<std::string>& pins, Decisions& decisions);
// --tensor-parallel and --context-parallel.
void applyRecipe(const PlanRequest& request, Decisions& decisions);
// Whether --tensor-parallel can take all the devices.
bool hasTensorParallelRecipe(const Decisions& decisions);
void applyCheckpoint(const PlanRequest& request, Decisions& decisions);
void applyModelPins(mlir::ModuleOp graph, Decisions& decisions);
void drawStrategies(uint64_t seed, Decisions& decisions);
// Splits each op's batch over all devices.
void applyDataParallel(Decisions& decisions);

// "a, b and 3 more", safe to print.
std::string listOfNames(const std::vector<std::string>& names, size_t most = 6);

}  // namespace partita::passes
