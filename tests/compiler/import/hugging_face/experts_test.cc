// What the families with experts need beyond the variants that families_test.cc compares.

#include "gmock/gmock.h"

#include "compiler/import/import_model.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/routers.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "tests/compiler/import/hugging_face/model_folder.h"
#include "tests/passes/pipeline/support.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;

mlir::Operation* opNamed(const Graph& graph, const std::string& name) {
  for (mlir::Operation& op : ir::bodyOf(graph.module)) {
    if (ir::nameOf(&op) == name) return &op;
  }
  throw std::out_of_range(name);
}

TEST(ExpertFamilies, GraniteAlsoReadsTheNamesOfTransformers5) {
  const ModelFolder model("granitemoe");
  model.renameTensors("input_linear.weight", "experts.gate_up_proj");
  model.renameTensors("output_linear.weight", "experts.down_proj");
  model.renameTensors("router.layer", "router");
  EXPECT_TRUE(matchesVariant(model.run(), "granitemoe_plain"));
}

TEST(ExpertFamilies, OnlyAPredictionLayerMayFollowDeepSeeksOwn) {
  ModelFolder model("deepseek_v3");
  const auto store = [&](const std::string& name) {
    model.editTensors([&](std::vector<HostTensor>& tensors) {
      tensors.push_back({name, DType::F32, {1}, std::vector<std::byte>(4)});
    });
  };
  store("model.layers.2.input_layernorm.weight");
  model.expectRefusal({"model.layers.2.input_layernorm.weight", "number of layers"});
  store("model.layers.2.eh_proj.weight");
  EXPECT_TRUE(matchesVariant(model.run(), "deepseek_v3_plain"));
}

TEST(ExpertFamilies, TheBalancingLossIsTheLanguageModelsIfTheConfigAsks) {
  const auto weights = [](const std::string& checkpoint, const Json& fields) {
    ModelFolder model(checkpoint, fields);
    model.options.training = {.loss = Loss::CrossEntropy};
    const auto graph = model.import();
    std::vector<double> found;
    for (const ir::Router& router : ir::routersOf(graph->module)) {
      found.push_back(router.lossWeight);
    }
    return found;
  };
  using Weights = std::vector<double>;
  Json asks = {{"output_router_logits", true}};
  EXPECT_EQ(weights("mixtral", {{"router_aux_loss_coef", 0.5}}), (Weights{0, 0}));
  EXPECT_EQ(weights("olmoe", asks), (Weights{0.01, 0.01}));
  EXPECT_EQ(weights("qwen3_moe", asks), Weights{0.001});
  EXPECT_EQ(weights("deepseek_v3", asks), Weights{0});
  asks["architectures"] = {"MixtralForSequenceClassification"};
  EXPECT_EQ(weights("mixtral", asks), (Weights{0, 0}));
}

TEST(ExpertFamilies, RoutersChooseInF32AndDeepSeeksAlsoMultipliesInIt) {
  for (const auto& [checkpoint, module, operands] :
       {std::tuple("deepseek_v3", "mlp.gate", DType::F32),
        {"mixtral", "block_sparse_moe.gate", DType::BF16},
        {"gpt_oss", "mlp.router", DType::BF16}}) {
    SCOPED_TRACE(checkpoint);
    const auto graph = ModelFolder(checkpoint).import();
    passes::runPasses(graph->module, passes::normalizePasses({.dtype = DType::BF16}));
    mlir::Operation* product = opNamed(*graph, std::string("model.layers.1.") + module);
    for (const mlir::Value x : product->getOperands()) EXPECT_EQ(ir::dtypeOf(x), operands);
    std::vector<mlir::Operation*> open = {ir::routersOf(graph->module).back().op};
    while (!open.empty()) {
      mlir::Operation* op = open.back();
      open.pop_back();
      for (const mlir::Value x : op->getOperands()) {
        const bool isOwnBias = operands != DType::F32 && x.getDefiningOp<ir::ParameterOp>();
        EXPECT_TRUE(ir::dtypeOf(x) != DType::BF16 || isOwnBias) << ir::nameOf(op);
        if (x.getDefiningOp() != product) open.push_back(x.getDefiningOp());
      }
    }
    for (ir::GroupedDotOp op : ir::bodyOf(graph->module).getOps<ir::GroupedDotOp>()) {
      EXPECT_EQ(ir::dtypeOf(op->getOperand(0)), DType::BF16) << ir::nameOf(op);
    }
  }
}

TEST(ExpertFamilies, GroupsLeaveTheExpertsOneDimension) {
  const auto graph = ModelFolder("deepseek_v3").import();
  passes::runPasses(graph->module, passes::normalizePasses({}));
  EXPECT_EQ(ir::shapeOf(opNamed(*graph, "model.layers.1.mlp.experts.gate_up")->getOperand(1)),
            (Shape{9, 2, 3, 8}));
}

TEST(ExpertFamilies, JitterIsDrawnOnlyInTrainingAndIsNoRateOfDropout) {
  ModelFolder model("mixtral", {{"router_jitter_noise", 0.25}});
  const auto jitters = [&] {
    const Graph owner;
    const ImportedModel imported = importModel(model.path(), model.options, *owner.context);
    std::vector<double> rates;
    for (ir::DropoutOp op : ir::bodyOf(*imported.graph).getOps<ir::DropoutOp>()) {
      if (op.getJitter()) rates.push_back(op.getRate().convertToDouble());
    }
    return rates;
  };
  EXPECT_THAT(jitters(), ::testing::IsEmpty());
  model.options.training = {.loss = Loss::CausalLm, .dropout = 0.5};
  EXPECT_THAT(jitters(), ::testing::ElementsAre(0.25, 0.25));
  model.options.training->dropout = 0;
  EXPECT_THAT(jitters(), ::testing::IsEmpty());
}

// The mean of (factor * w)^2 has the gradient 2 * factor^2 / count at w = 1, if both passes agree.
TEST(ExpertFamilies, JitterScalesEvenlyAroundOneAndNotInEvaluation) {
  constexpr int64_t kCount = 1000;
  Graph graph;
  const mlir::Value y = graph.builder.dropout(graph.builder.parameter({"w", {kCount}}), 0.25);
  y.getDefiningOp<ir::DropoutOp>().setJitter(true);
  graph.builder.output("y", y, DType::F32);
  const TrainingJob job = {.loss = Loss::Mse, .optimizer = Optimizer::None};
  passes::attachLoss(graph.module, job);
  passes::runPasses(graph.module, passes::normalizePasses({}));
  ir::NamedTensors state = {
      {"w", ir::Tensor::ofReals(DType::F32, {kCount}, std::vector(kCount, 1.0))},
      {training::kLabels, ir::Tensor::zeros(DType::F32, {kCount})}};
  addSettings(state, 0);
  const auto sortedFactors = [&] {
    std::vector<double> factors =
        train(graph.module, job, state).at(training::kGradientPrefix + std::string("w")).reals();
    for (double& factor : factors) factor = std::sqrt(factor * kCount / 2);
    std::ranges::sort(factors);
    return factors;
  };
  for (const auto& [rank, factor] : llvm::enumerate(sortedFactors())) {
    ASSERT_NEAR(factor, 0.75 + 0.5 * static_cast<double>(rank) / kCount, 0.03);
  }
  state[training::kDrops] = ir::Tensor::zeros(DType::F64, {});
  EXPECT_THAT(sortedFactors(), ::testing::Each(::testing::DoubleNear(1, 1e-6)));
}

using CompiledExperts = CommandTest;

// The router's product joins the shared expert's, and so moves past the routed experts' first op.
TEST_F(CompiledExperts, RunBesideASharedExpert) {
  succeed({"compile", fixturePath("deepseek_v3"), "-o", "out", "--target", "cpu", "--dim",
           "batch=3", "--dim", "seq=6"});
  std::vector<HostTensor> inputs = readTensors(fixturePath("inputs.safetensors"));
  std::erase_if(inputs, [](const HostTensor& input) { return input.name == "token_type_ids"; });
  writeTensors(at("in.safetensors"), inputs);
  succeed({"run", "out", "--inputs", "in.safetensors", "--outputs", "out.safetensors"});
  EXPECT_TRUE(matchesVariant(readNamedTensors(at("out.safetensors")), "deepseek_v3_plain"));
}

}  // namespace
}  // namespace partita::testing
