// Models with several stacks of repeated blocks.

#include "gmock/gmock.h"

#include "base/support/text.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/plan/facts/model_views.h"
#include "tests/passes/plan/support.h"

namespace partita::testing {
namespace {

using ir::Function;
using mlir::Value;
using ::testing::ElementsAre;

constexpr int64_t kHeads = 4, kWidth = 64;

// The second stack is a decoder that attends to the first one's result, or a tower like the first.
class TwoStacks : public Graph {
 public:
  enum Second { Decoder, Tower };

  TwoStacks(Second second, int firstLayers, int secondLayers, int64_t tokens = 8) {
    Value memory = builder.input("source", {4, tokens, kWidth}, DType::F32);
    Value x = builder.input("target", {4, tokens, kWidth}, DType::F32);
    const Value kept = builder.elementwise(
        Function::Less, {builder.scalar(0), builder.input("mask", {4, tokens}, DType::F32)});
    for (int layer = 0; layer < firstLayers; ++layer) {
      memory = attend(concat("first.", layer, ".self"), memory, memory, nullptr);
      memory = feedForward(concat("first.", layer), memory);
    }
    for (int layer = 0; layer < secondLayers; ++layer) {
      x = attend(concat("second.", layer, ".self"), x, x, second == Decoder ? kept : nullptr);
      if (second == Decoder) x = attend(concat("second.", layer, ".cross"), x, memory, nullptr);
      x = feedForward(concat("second.", layer), x);
    }
    builder.setScope("head");
    builder.output("y", second == Decoder ? x : builder.elementwise(Function::Mul, {x, memory}),
                   DType::F32);
  }

 private:
  Value project(const std::string& name, const char* equation, Value x, const Shape& shape) {
    return ir::Builder::name(builder.dot(equation, x, builder.parameter({name + ".weight", shape})),
                             name);
  }

  Value addAndNorm(Value x, Value change) {
    return builder.norm({builder.elementwise(Function::Add, {x, change})}, {-1}, 1e-5, false);
  }

  Value attend(const std::string& scope, Value x, Value to, Value mask) {
    builder.setScope(scope);
    const Shape shape = {kWidth, kHeads, kWidth / kHeads};
    std::vector<Value> operands = {project(scope + ".q", "bsw,whd->bshd", x, shape),
                                   project(scope + ".k", "bsw,whd->bshd", to, shape),
                                   project(scope + ".v", "bsw,whd->bshd", to, shape)};
    if (mask) operands.push_back(mask);
    const Value mixed = builder.attention(
        {mask ? "bihd,bjhd,bjhe,bj->bihe" : "bihd,bjhd,bjhe->bihe", "i"}, operands);
    return addAndNorm(x, project(scope + ".o", "bshd,whd->bsw", mixed, shape));
  }

  Value feedForward(const std::string& scope, Value x) {
    builder.setScope(scope);
    const Value hidden = builder.elementwise(
        Function::Gelu, {project(scope + ".up", "bsw,wf->bsf", x, {kWidth, 4 * kWidth})});
    return addAndNorm(x, project(scope + ".down", "bsf,fw->bsw", hidden, {4 * kWidth, kWidth}));
  }
};

size_t searchedOpsOf(const Graph& graph) {
  const mlir::OwningOpRef<mlir::ModuleOp> copy = prepared(graph, {});
  passes::ModelViews views(*copy, std::nullopt);
  return views.folding(views.canFold() ? passes::Grain::Folded : passes::Grain::Units)
      .graph.ops.size();
}

// The search's time goes with the ops that it is given.
TEST(Stacks, TheSearchDoesNotGrowWithTheDepthOfEither) {
  for (const TwoStacks::Second second : {TwoStacks::Decoder, TwoStacks::Tower}) {
    const size_t shallow = searchedOpsOf(TwoStacks(second, 3, 3));
    EXPECT_EQ(searchedOpsOf(TwoStacks(second, 12, 5)), shallow);
    EXPECT_EQ(searchedOpsOf(TwoStacks(second, 3, 9)), shallow);
  }
}

TEST(Stacks, FoldingThemFindsAsFastAPlanAsSearchingEveryLayer) {
  for (const TwoStacks::Second second : {TwoStacks::Decoder, TwoStacks::Tower}) {
    const TwoStacks graph(second, 5, 4, 64);
    PlanRequest request{.devices = 2, .cluster = clusterNamed("cpu"), .training = TrainingJob()};
    const Plan folded = plan(graph, request);
    EXPECT_EQ(folded.blockCount, 9);
    EXPECT_LE(folded.search->lowerBoundSeconds, folded.stepSeconds * (1 + 1e-9));
    EXPECT_GE(folded.search->lowerBoundSeconds, folded.stepSeconds * 0.97);
    // A pin keeps the layers apart.
    request.options.shards =
        shardsOf({"first.0.up=" + toString(opNamed(folded, "first.0.up").tuples)});
    EXPECT_LE(folded.stepSeconds, plan(graph, request).stepSeconds * 1.02);
  }
}

TEST(Stacks, FullRecomputationKeepsOnlyTheResultOfALayerOfEither) {
  constexpr int64_t kTokens = 64, kResultBytes = 4 * kTokens * kWidth * 4;
  const auto activationsOf = [](int first, int second, Recompute recompute) {
    return plan(TwoStacks(TwoStacks::Decoder, first, second, kTokens),
                {.training = TrainingJob{.recompute = recompute}})
        .peakBytes.activations;
  };
  const auto growthOf = [&](int first, int second, Recompute recompute) {
    return activationsOf(first, second, recompute) - activationsOf(2, 2, recompute);
  };
  for (const auto& [first, second] : {std::pair{3, 2}, {2, 3}}) {
    // Attention alone reads four such tensors, and the wide product four more.
    EXPECT_GE(growthOf(first, second, Recompute::Selective), 8 * kResultBytes);
    EXPECT_LE(growthOf(first, second, Recompute::Full), 3 * kResultBytes);
  }
}

TEST(Stacks, APipelineCountsTheLayersOfBoth) {
  const Plan made = plan(TwoStacks(TwoStacks::Decoder, 4, 2),
                         {.devices = 3, .options = pinning({3, 1, 2, Segment::Layer})});
  Shape chunks;
  for (const char* layer : {"first.0", "first.1", "first.2", "first.3", "second.0", "second.1"})
    chunks.push_back(opNamed(made, concat(layer, ".up")).chunk.value_or(-1));
  EXPECT_THAT(chunks, ElementsAre(0, 0, 1, 1, 2, 2));
}

TEST(Stacks, TensorParallelismSplitsBothAndKeepsTheNumbers) {
  const TwoStacks graph(TwoStacks::Decoder, 2, 2, 3);
  const PlanRequest request{.devices = 2, .options = {.tensorParallel = 2}};
  const Plan made = plan(graph, request);
  for (const char* name : {"first.1.up", "second.1.up"})
    EXPECT_EQ(toString(opNamed(made, name).tuples), "((1,1,1),(1,2))");
  EXPECT_EQ(toString(opNamed(made, "second.0.cross.k").tuples), "((1,1,1),(1,2,1))");

  std::mt19937 random(1);
  ir::NamedTensors given;
  for (mlir::Operation& op : ir::bodyOf(graph.module)) {
    if (!llvm::isa<ir::InputOp, ir::ParameterOp>(op)) continue;
    ir::Tensor tensor = randomTensor(DType::F32, ir::shapeOf(op.getResult(0)), random);
    for (ir::Scalar& value : tensor.values) value.real /= 8;
    given[ir::nameOf(&op)] = std::move(tensor);
  }
  EXPECT_TRUE(partitionsAsPlanned(graph, request, &given));
}

// Release 841075b found only the longest stack, and cut the others between any two products.
TEST(Stacks, AStrategyThatKnowsOnlyOneKeepsItsCut) {
  const TwoStacks graph(TwoStacks::Decoder, 9, 2);
  const PlanRequest request{.devices = 2, .options = pinning({2, 1, 2})};
  Plan saved = plan(graph, request);
  saved.blockCount = 9;
  int64_t chunk = 0;
  for (PlannedOp& op : saved.ops) {
    if (op.block >= saved.blockCount) op.block.reset();
    if (op.name == "second.0.self.v") chunk = 1;
    // The mask is made where it is read.
    op.chunk = op.kind == "less" ? 1 : chunk;
  }
  const Plan loaded = plan(graph, {.devices = 2, .checkpoint = saved, .checkpointName = "old"});
  for (auto [have, want] : llvm::zip_equal(loaded.ops, saved.ops))
    EXPECT_EQ(have.chunk, want.chunk) << have.name;

  // It may list a stack's ops in another order than they now have.
  const auto key = std::ranges::find(saved.ops, "second.0.self.k", &PlannedOp::name);
  std::swap(key->chunk, key[1].chunk);
  std::swap(key[0], key[1]);
  const Plan moved = plan(graph, {.devices = 2, .checkpoint = saved, .checkpointName = "old"});
  EXPECT_EQ(opNamed(moved, "second.0.self.q").chunk, 0);
  EXPECT_EQ(opNamed(moved, "second.0.self.v").chunk, 1);
}

}  // namespace
}  // namespace partita::testing
