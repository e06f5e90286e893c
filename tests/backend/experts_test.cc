// Expert layers under chosen splits, against the interpreter on one device.

#include "ir/builder/experts.h"

#include "gmock/gmock.h"

#include "backend/step/parts.h"
#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "passes/autodiff/train.h"
#include "tests/backend/compiled.h"
#include "tests/support/gradients.h"

namespace partita::testing {
namespace {

using ir::Function;
using Value = mlir::Value;

struct Layer {
  int64_t tokens = 7, experts = 5, slots = 2, width = 24, inner = 3;
  Axes ofTokens, ofExperts, ofInner;  // Between layers, the tokens are split along all three.
  bool isSkewed = false;              // Every token chooses the first experts.
};

// What a plan sets, kept until the loss is attached.
using Marks = std::vector<std::function<void()>>;

void plan(mlir::ModuleOp graph, const Mesh& mesh, const Marks& marks) {
  ir::setMesh(graph, mesh);
  for (const auto& mark : marks) mark();
}

// A gated MLP with a bias, whose gate and up projections are one product.
void build(const Layer& layer, const std::string& name, ir::Builder& builder,
           ir::NamedTensors& inputs, Marks& marks, std::mt19937& random) {
  const auto& [tokens, experts, slots, width, inner, t, e, f, isSkewed] = layer;
  builder.setScope(name);
  const auto input = [&](const char* own, const Shape& shape, const Layout& held) {
    inputs[name + own] = randomTensor(DType::F32, shape, random);
    const Value value = builder.input(name + own, shape, DType::F32);
    marks.emplace_back([=] { ir::setHeldLayout(value.getDefiningOp(), held); });
    return value;
  };
  const auto split = [&](Value value, const ir::Strategy& strategy) {
    marks.emplace_back([=] { ir::setStrategy(value.getDefiningOp(), strategy); });
    return value;
  };
  const Layout between{{ir::joined(ir::joined(t, e), f), {}}};
  const Value x = input("x", {tokens, width}, between);
  const Value scores = input("scores", {tokens, experts}, between);
  for (int64_t at = 0; isSkewed && at < tokens * experts; ++at) {
    if (at % experts < slots) inputs[name + "scores"].setReal(at, 3);
  }
  const Value choices = split(ir::topK(builder, scores, slots), {between.dims[0], {}, {}});

  const Value up = input("up", {experts, 2, inner, width}, {{e, {}, f, {}}});
  const Value bias = input("bias", {experts, 2, inner}, {{e, {}, f}});
  const Value down = input("down", {experts, width, inner}, {{e, {}, f}});
  // Strategies follow the letters.
  Value both =
      split(ir::groupedDot(builder, "td,egfd,tk->etgf", x, up, choices), {{}, e, f, {}, {}, t});
  const Value biases =
      split(ir::dispatch(builder, "egf,tk->etgf", bias, choices, experts), {e, f, {}, {}, t});
  both = split(builder.elementwise(Function::Add, {both, biases}), {e, t, {}, f});
  const auto half = [&](int64_t which) {
    ir::TermBuilder::OpSpec spec{
        .result = {0, 1, 3},
        .attributes = {builder.attribute("start", which), builder.attribute("step", int64_t{1})}};
    return split(builder.create<ir::SliceOp>({ir::Builder::plain(both)}, spec).value,
                 {e, t, {}, f});
  };
  // The sigmoid is not 0 at the pairs that were not chosen.
  const Value gate = split(builder.elementwise(Function::Sigmoid, {half(0)}), {e, t, f});
  const Value gated = split(builder.elementwise(Function::Add, {gate, half(1)}), {e, t, f});
  const Value weights =
      split(ir::dispatch(builder, "te,tk->et", scores, choices, experts), {e, {}, t});
  const Value scaled = split(
      builder.apply(Function::Mul, {ir::Builder::plain(gated), ir::Builder::plain(weights)}).value,
      {e, t, f});
  const Value y =
      split(ir::groupedDot(builder, "etf,edf,tk->td", scaled, down, choices), {{}, e, f, {}, t});
  marks.emplace_back([=] { ir::setHeldLayout(y.getDefiningOp(), between); });
  builder.output(name + "y", y, DType::F32);
}

class ExpertLayers : public OnTarget {
 protected:
  ir::NamedTensors buildAll(const std::vector<Layer>& layers) {
    ir::NamedTensors inputs;
    for (auto [index, layer] : llvm::enumerate(layers))
      build(layer, concat("layer", index, "_"), graph.builder, inputs, marks, random);
    return inputs;
  }

  Graph graph;
  Marks marks;
  std::mt19937 random{1};
};
INSTANTIATE_TEST_SUITE_P(Both, ExpertLayers, OnTarget::both(), OnTarget::name);

TEST_P(ExpertLayers, GiveOneDevicesLossAndGradientsWithExchangesInParts) {
  ir::NamedTensors inputs =
      buildAll({{.ofExperts = {0, 1}},
                {.ofExperts = {0, 1}, .isSkewed = true},
                // Its blocks on CUDA must go on past the usual count of rows.
                {.tokens = 96, .experts = 8, .inner = 9, .ofExperts = {0, 1}, .isSkewed = true},
                {.experts = 3, .slots = 3, .ofExperts = {0, 1}},
                {.tokens = 3, .ofTokens = {0, 1}},
                {.tokens = 8, .ofTokens = {0}, .ofExperts = {1}},
                {.width = 27, .ofExperts = {0}, .ofInner = {1}}});
  ASSERT_TRUE(attachLossToAllOutputs(graph, inputs, random));
  plan(graph.module, {{2, 2}}, marks);
  backend::Options compiling = options();
  compiling.training = passes::buildTrainingStep(graph.module, gradientJob(Recompute::None));
  compiling.countParts = [](const backend::ProductPair& pair) { return pair.cutsWidth() ? 3 : 1; };
  const ir::NamedTensors expected = ir::interpret(graph.module, inputs);
  Compiled compiled(graph.module, compiling);
  EXPECT_THAT(compiled.source(), ::testing::HasSubstr(".accumulates = true"));
  EXPECT_TRUE(areCloseGradients(compiled.run(inputs, "PARTITA_TWIN_ORDER=reverse"), expected));
}

TEST_P(ExpertLayers, MemoryFollowsTheBoundAndWorkTheLoad) {
  constexpr int64_t kTokens = 512, kExperts = 64, kInner = 64;
  buildAll({{kTokens, kExperts, 2, 32, kInner, {}, {0}}});
  plan(graph.module, {{2}}, marks);
  const Compiled compiled(graph.module, options());
  double flops = 0;
  int64_t largest = 0;
  for (const backend::Launch& launch : compiled.summary().stages[0].launches) {
    if (launch.work.kind == backend::Work::Kind::GroupedProduct) flops += launch.work.flops();
    for (const backend::LaunchResult& result : launch.results)
      largest = std::max(largest, result.bytes);
  }
  // Both of every token's experts may be this rank's, but plans assume 1.2 times half of them.
  EXPECT_EQ(largest, kTokens * 2 * (2 * kInner) * 4);
  EXPECT_NEAR(flops / (2 * 1.2 * kTokens * 3 * kInner * 32), 1, 0.05);
}

TEST(ExpertChoices, ThatOpsReadInTwoWaysGiveTwoRoutings) {
  Graph graph;
  ir::Builder& builder = graph.builder;
  const ir::NamedTensors inputs{
      {"choices", ir::Tensor::ofIntegers(DType::I64, {2, 2}, {0, 1, 2, 3})},
      {"values", ir::Tensor::ofReals(DType::F32, {4}, {1, 10, 100, 1000})}};
  const Value choices = builder.input("choices", {2, 2}, DType::I64);
  const Value rows =
      ir::dispatch(builder, "e,tk->et", builder.input("values", {4}, DType::F32), choices, 4);
  builder.output("same", ir::combine(builder, "et,tk->t", rows, choices), DType::F32);
  builder.output("other", ir::combine(builder, "et,kt->t", rows, choices), DType::F32);
  EXPECT_TRUE(areClose(Compiled(graph.module, {}).run(inputs),
                       {{"same", ir::Tensor::ofReals(DType::F32, {2}, {11, 1100})},
                        {"other", ir::Tensor::ofReals(DType::F32, {2}, {1, 1000})}}));
}

TEST(ExpertExchanges, PartsTravelBesideProductsOnCuda) {
  Graph graph;
  Marks marks;
  ir::NamedTensors inputs;
  std::mt19937 random(1);
  build({.tokens = 8, .experts = 4, .ofExperts = {0}}, "layer_", graph.builder, inputs, marks,
        random);
  plan(graph.module, {{2}}, marks);
  backend::Options compiling{.target = backend::Target::Cuda};
  compiling.countParts = [](const backend::ProductPair& /*pair*/) { return 3; };
  const Compiled compiled(graph.module, compiling);
  // The products that run while each kind of transfer is under way.
  std::map<ReshardKind, int> covered;
  const std::vector<backend::Launch>& launches = compiled.summary().stages[0].launches;
  for (const auto& [at, wait] : llvm::enumerate(launches)) {
    if (!wait.isWait) continue;
    const int64_t start = wait.waitsFor.front();
    const auto isProduct = [](const backend::Launch& launch) {
      return launch.work.kind == backend::Work::Kind::GroupedProduct;
    };
    if (std::any_of(launches.begin() + start, launches.begin() + at, isProduct))
      ++covered[launches[start].collectives.front().kind];
  }
  EXPECT_GE(covered[ReshardKind::AllGather], 2);
  EXPECT_GE(covered[ReshardKind::ReduceScatter], 2);
}

}  // namespace
}  // namespace partita::testing
