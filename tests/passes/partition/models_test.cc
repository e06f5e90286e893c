// Imported models under forced layouts, against the results of their own frameworks.

#include "compiler/import/hugging_face/import_hugging_face.h"
#include "compiler/import/onnx/import_onnx.h"
#include "passes/normalize/normalize.h"
#include "passes/plan/plan_graph.h"
#include "tests/passes/partition/support.h"

namespace partita::testing {
namespace {

using ::testing::ElementsAre;

class Model : public ::testing::Test {
 protected:
  void load(const std::string& caseName, const std::string& model) {
    name = caseName;
    inputs = readNamedTensors(casePath(name) / "inputs.safetensors");
    const ImportRequest options{.fallbackDims = {{"batch", 8}, {"seq", 16}}};
    if (model == "hf") {
      importHuggingFace(casePath(name) / model, options, graph.module);
    } else {
      importOnnx(casePath(name) / model, options, graph.module);
    }
    passes::runPasses(graph.module, passes::normalizePasses({}));
  }
  void partitionAsPlanned(const passes::PlanRequest& request) {
    passes::planGraph(graph.module, request);
    partition(graph.module);
    EXPECT_TRUE(matchesCase(ir::interpret(graph.module, inputs), name));
  }
  template <class Op>
  Op first() {
    return *ir::bodyOf(graph.module).getOps<Op>().begin();
  }
  std::vector<mlir::Value> parametersNamed(llvm::StringRef ending) {
    std::vector<mlir::Value> found;
    for (ir::ParameterOp parameter : ir::bodyOf(graph.module).getOps<ir::ParameterOp>()) {
      if (parameter.getLabel().ends_with(ending)) found.push_back(parameter);
    }
    return found;
  }

  Graph graph;
  std::string name;
  ir::NamedTensors inputs;
};

TEST_F(Model, AwkwardOpsMatchUnderRandomLayoutsAndStoreTheSharedWeightOnce) {
  load("awkward_ops", "model.onnx");
  std::mt19937 random = seeded(0);
  for (int round = 0; round < 44; ++round) {
    assignRandomStrategies(graph.module, 2 + round % 11, random);
    ASSERT_TRUE(matchesCase(runPartitioned(graph.module, inputs), name)) << round;
  }
  partition(graph.module);
  EXPECT_EQ(parametersNamed("w").size(), 1);
}

TEST_F(Model, EachRankHasTheQueriesKeysAndValuesOfItsHeads) {
  load("gpt2", "hf");
  partitionAsPlanned({.devices = 2, .options = {.tensorParallel = 2}});
  const std::vector<mlir::Value> weights = parametersNamed("c_attn.weight");
  ASSERT_EQ(weights.size(), 8);
  for (const mlir::Value weight : weights) {
    EXPECT_THAT(ir::shapeOf(weight), ElementsAre(32, 3, 4, 8));
    EXPECT_THAT(ir::largestLocalShapeOf(weight), ElementsAre(32, 3, 2, 8));
  }
}

TEST_F(Model, TwoKeyValueHeadsSplitFourWays) {
  load("llama", "hf");
  partitionAsPlanned({.devices = 4, .options = {.tensorParallel = 4}});
  const mlir::Value mixed = first<ir::AttentionOp>();
  EXPECT_EQ(4 * elementCount(ir::largestLocalShapeOf(mixed)), elementCount(ir::shapeOf(mixed)));
}

TEST_F(Model, LayersThatArePlannedAlikeStayAlike) {
  load("gpt2", "hf");
  partitionAsPlanned({.devices = 6, .options = {.tensorParallel = 2, .contextParallel = 3}});
  std::map<int64_t, std::vector<std::pair<std::string, mlir::Type>>> blocks;
  for (mlir::Operation& op : ir::bodyOf(graph.module)) {
    if (const std::optional<int64_t> block = ir::blockOf(&op); block && op.getNumResults() > 0) {
      blocks[*block].emplace_back(ir::kindOf(&op), op.getResult(0).getType());
    }
  }
  ASSERT_EQ(blocks.size(), 8);
  // The first and the last may meet their neighbours in other layouts.
  for (int block = 2; block < 7; ++block) EXPECT_TRUE(blocks[block] == blocks[1]) << block;
}

TEST_F(Model, AnExportedEncoderMatchesUnderRandomLayouts) {
  load("bert", "model.onnx");
  std::mt19937 random = seeded(0);
  for (const int devices : {3, 4}) {
    assignRandomStrategies(graph.module, devices, random);
    EXPECT_TRUE(matchesCase(runPartitioned(graph.module, inputs), name)) << devices;
  }
}

}  // namespace
}  // namespace partita::testing
