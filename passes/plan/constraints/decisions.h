#pragma once

// What is settled before the search. Each function here leaves alone the ops that are already
// decided, so they run strongest first.

#include "passes/plan/facts/graph_facts.h"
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

// Mesh axes for the classes of an expert layer. It has no empty entry.
using ExpertSplit = std::map<int, Axes>;

struct Decisions {
  Decisions(const GraphFacts& facts, Mesh mesh)
      : graph(facts),
        mesh(std::move(mesh)),
        ops(facts.ops.size()),
        held(facts.values.size()),
        optimizers(facts.values.size()),
        expertSplits(facts.expertLayers.size()) {}

  const GraphFacts& graph;
  Mesh mesh;
  std::vector<Decision> ops;
  std::vector<std::optional<Layout>> held, optimizers;  // One a value.
  std::optional<uint64_t> optimizerSeed;  // For drawing the optimizer layouts that are open.
  // Sequence parallelism: other strategies for some of a recipe's ops, to take all or none of.
  std::vector<std::pair<size_t, ir::Strategy>> alongSequence;
  std::optional<v1::ContextAttention> contextAttention;  // For the ops that are open.
  std::optional<int64_t> expertWays;                     // Of the expert layers that are open.
  // By expert layer: what a recipe leaves to choose from. Its ops have the first as their axes.
  std::vector<std::vector<ExpertSplit>> expertSplits;
  std::vector<std::string> notes;
};

// Of one of the stages. Refuses a checkpoint for another device count, unless it may be adapted.
Mesh meshOf(const PlanRequest& request, int64_t stages);

void applyShardFlags(const std::map<std::string, Tuples>& pins, int64_t stages,
                     Decisions& decisions);
// --tensor-parallel and --context-parallel, whose counts divide the mesh.
void applyRecipe(const PlanRequest& request, Decisions& decisions);
std::string recipeFlagsOf(const PlanRequest& request);
bool hasTensorParallelRecipe(const GraphFacts& graph, int64_t ways);
void applyCheckpoint(const PlanRequest& request, Decisions& decisions);
void applyModelPins(mlir::ModuleOp graph, int64_t stages, Decisions& decisions);
void drawStrategies(uint64_t seed, Decisions& decisions);
// Splits each op's batch over all devices.
void applyDataParallel(Decisions& decisions);
// The batch's tables arrive whole, and every rank samples from whole logits.
void holdEndsOfGenerationWhole(Decisions& decisions);

// Mesh axes by what they split.
struct Roles {
  Axes batch, sequence;
  Axes tensor;  // Heads, the vocabulary and the columns of weights.
};

// One an op. A role that the model has no dimension for splits nothing.
std::vector<ir::Strategy> strategiesFor(const Roles& roles, const GraphFacts& graph,
                                        const Mesh& mesh);
// The length of the shortest, or 1.
int64_t sequenceLengthOf(const GraphFacts& graph);

// "a, b and 3 more", safe to print.
std::string listOfNames(const std::vector<std::string>& names, size_t most = 6);

}  // namespace partita::passes
