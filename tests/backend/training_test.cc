// Compiled backward passes against the interpreter's, which finite differences have checked.

#include "passes/autodiff/train.h"
#include "tests/backend/compiled.h"
#include "tests/support/gradients.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {
namespace {

class Backward : public OnTarget {
 protected:
  static void check(Graph& graph, ir::NamedTensors inputs, int64_t devices, Recompute recompute,
                    std::mt19937& random) {
    ASSERT_TRUE(attachLossToAllOutputs(graph, inputs, random));
    assignRandomStrategies(graph.module, devices, random);
    backend::Options compiling = options();
    compiling.training = passes::buildTrainingStep(graph.module, gradientJob(recompute));
    const ir::NamedTensors expected = ir::interpret(graph.module, inputs);
    Compiled compiled(graph.module, compiling);
    EXPECT_TRUE(areCloseGradients(compiled.run(inputs, "PARTITA_TWIN_ORDER=reverse"), expected));
  }
};
INSTANTIATE_TEST_SUITE_P(Both, Backward, OnTarget::both(), OnTarget::name);

TEST_P(Backward, OfAttentionLookupsAndNorms) {
  Graph graph;
  ir::NamedTensors inputs;
  for (const OpSample& sample : opSamples()) {
    const auto isOfKind = [&](const char* kind) {
      return sample.name.find(kind) != std::string::npos;
    };
    if (sample.type != DType::F32 || sample.isEven || !sample.standsAlone) continue;
    if (llvm::any_of(std::array{"attention", "gather", "slice", "norm", "entropy", "recurrent",
                                "scatter_m", "convolution", "pool"},
                     isOfKind)) {
      inputs.merge(sample.build(graph.builder));
    }
  }
  std::mt19937 random = seeded(1);
  check(graph, inputs, 4, Recompute::None, random);
}

TEST_P(Backward, OfRandomGraphs) {
  for (const int64_t devices : {1, 3}) {
    std::mt19937 random = huntingSeed(devices);
    Graph graph;
    const ir::NamedTensors inputs = buildRandomGraphs(graph, 2, random);
    check(graph, inputs, devices, devices == 1 ? Recompute::None : Recompute::Selective, random);
  }
}

}  // namespace
}  // namespace partita::testing
