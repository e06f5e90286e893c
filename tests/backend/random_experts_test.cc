// Chains of random expert layers, with their gradients, against the interpreter on one device.

#include "tests/support/random_experts.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "passes/partition/partition.h"
#include "passes/plan/plan_graph.h"
#include "tests/backend/compiled.h"
#include "tests/support/gradients.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {
namespace {

using OwnedGraph = mlir::OwningOpRef<mlir::ModuleOp>;

// Random strategies mostly spread rows out between ops, and the planner's keep them rows.
enum class Layouts { Drawn, Planned };

class Layers {
 public:
  Layers(int count, std::mt19937& random) : random_(random) {
    TermPool pool(graph_.builder, random);
    for (int layer = 0; layer < count; ++layer) {
      graph_.builder.setScope(concat("layer", layer));
      addExpertLayer(pool, graph_.builder);
    }
    for (auto [at, term] : llvm::enumerate(pool.terms())) {
      if (term.value.use_empty()) graph_.builder.output(concat("out", at), term.value, DType::F32);
    }
    inputs = pool.inputs();
    attachLossToAllOutputs(graph_, inputs, random);
    const OwnedGraph step = graph_.module.clone();
    passes::buildTrainingStep(*step, gradientJob());
    expected = ir::interpret(*step, inputs);
  }

  OwnedGraph planned(Layouts layouts, int64_t devices, const TrainingJob& job) {
    OwnedGraph graph = graph_.module.clone();
    if (layouts == Layouts::Drawn) {
      assignRandomStrategies(*graph, devices, random_);
      return graph;
    }
    passes::runPasses(*graph, passes::normalizePasses({}));
    passes::planGraph(
        *graph, {.devices = devices, .options = {.expertParallel = devices}, .training = job});
    return graph;
  }

  ir::NamedTensors inputs, expected;

 private:
  Graph graph_;
  std::mt19937& random_;
};

TEST(RandomExperts, HaveOneDevicesGradientsInAnyLayout) {
  for (int round = 0; round < 48; ++round) {
    SCOPED_TRACE(round);
    std::mt19937 random = huntingSeed(round);
    Layers layers(2, random);
    const TrainingJob job = gradientJob(static_cast<Recompute>(round % 3));
    const OwnedGraph step =
        layers.planned(round % 4 == 0 ? Layouts::Planned : Layouts::Drawn, 2 + round % 7, job);
    for (mlir::Operation& op : ir::bodyOf(*step)) ir::setBlock(&op, 0);
    passes::buildTrainingStep(*step, job);
    passes::runPasses(*step, passes::partitionPasses());
    EXPECT_TRUE(areCloseGradients(ir::interpret(*step, layers.inputs), layers.expected));
  }
}

class CompiledExperts : public OnTarget {
 protected:
  static void check(Layouts layouts, int64_t devices, Recompute recompute) {
    std::mt19937 random = huntingSeed(2 * devices + static_cast<int>(GetParam()));
    Layers layers(5, random);
    const TrainingJob job = gradientJob(recompute);
    const OwnedGraph step = layers.planned(layouts, devices, job);
    backend::Options compiling = options();
    compiling.training = passes::buildTrainingStep(*step, job);
    const ir::NamedTensors results =
        Compiled(*step, compiling).run(layers.inputs, "PARTITA_TWIN_ORDER=reverse");
    EXPECT_TRUE(areCloseGradients(results, layers.expected));
  }
};
INSTANTIATE_TEST_SUITE_P(Both, CompiledExperts, OnTarget::both(), OnTarget::name);

TEST_P(CompiledExperts, OnOneDevice) { check(Layouts::Drawn, 1, Recompute::None); }
TEST_P(CompiledExperts, UnderDrawnStrategies) { check(Layouts::Drawn, 4, Recompute::None); }
TEST_P(CompiledExperts, SplitThreeWays) { check(Layouts::Planned, 3, Recompute::Selective); }

}  // namespace
}  // namespace partita::testing
