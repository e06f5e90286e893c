// Random graphs through normalizing, planning and partitioning together.

#include "passes/normalize/normalize.h"
#include "passes/plan/plan_graph.h"
#include "tests/passes/partition/support.h"

namespace partita::testing {
namespace {

TEST(AllPhases, KeepTheMeaningOfRandomGraphsAndMakeThePredictedCollectives) {
  for (int seed = 0; seed < 44; ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    std::mt19937 random(seed);
    Graph graph;
    const ir::NamedTensors inputs = buildRandomGraph(graph, random);
    const ir::NamedTensors expected = ir::interpret(graph.module, inputs);
    passes::runPasses(graph.module, passes::normalizePasses({.fusedAttention = seed % 4 != 0}));
    const Plan plan = passes::planGraph(
        graph.module, {.devices = 2 + seed % 11, .options = {.randomStrategy = seed}});
    partition(graph.module);
    EXPECT_TRUE(areClose(ir::interpret(graph.module, inputs), expected, 2e-5));

    std::map<std::string, int64_t> predicted;
    std::map<std::string, int64_t> made;
    for (const PlannedCollective& each : plan.collectives) {
      predicted[nameOf(each.kind)] += each.count;
    }
    for (ir::CollectiveOp op : ir::bodyOf(graph.module).getOps<ir::CollectiveOp>()) {
      if (op.kind() != ReshardKind::Slice) ++made[nameOf(op.kind())];
    }
    EXPECT_EQ(made, predicted);
  }
}

}  // namespace
}  // namespace partita::testing
