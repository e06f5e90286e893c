#include "ir/dialect/annotations.h"
#include "tests/passes/plan/support.h"

namespace partita::testing {
namespace {

using ::testing::HasSubstr;

PlanRequest onEight(const std::vector<std::string>& pins, Mode mode = Mode::SemiAuto) {
  return {.devices = 8, .options = {.mode = mode, .shards = shardsOf(pins)}};
}

TEST(Pins, AreHonouredAndPrintedBackInBothModes) {
  const Graph graph = matmulChain({1, 2, 3, 4, 5, 6});
  const std::vector<Tuples> tuples = {{{8, 1}, {1, 1}}, {{1, 8}, {8, 1}}, {{2, 2}, {2, 2}},
                                      {{1, 1}, {1, 8}}, {{4, 2}, {2, 1}}, {{1, 1}, {1, 2}}};
  std::vector<std::string> pins;
  pins.reserve(tuples.size());
  for (const Tuples& some : tuples)
    pins.push_back(concat("matmul", pins.size() + 1, "=", toString(some)));
  for (Mode mode : {Mode::Auto, Mode::SemiAuto}) {
    const Plan made = plan(graph, onEight(pins, mode));
    for (size_t at = 0; at < tuples.size(); ++at) {
      EXPECT_EQ(made.ops[at].tuples, tuples[at]);
      EXPECT_EQ(made.ops[at].source, Source::User);
      EXPECT_EQ(made.parameters[at].slices, tuples[at][1]);
    }
    EXPECT_TRUE(partitionsAsPlanned(graph, onEight(pins, mode)));
  }
}

TEST(Pins, ColumnsThenRowsNeedOneAllReduce) {
  const Plan made =
      plan(matmulChain({1, 2, 3}),
           onEight({"matmul1=((1,1),(1,8))", "matmul2=((1,8),(8,1))", "matmul3=((1,1),(1,1))"}));
  ASSERT_EQ(made.collectives.size(), 1);
  const PlannedCollective& sum = made.collectives.front();
  EXPECT_EQ(std::tuple(sum.kind, sum.groupSize, sum.bytes, sum.count),
            std::tuple(ReshardKind::AllReduce, 8, 32 * 64 * 4, 1));
}

TEST(Pins, GetTheAxesThatNeedNoReshardEvenThroughOpenOps) {
  Graph graph;
  ir::Builder& b = graph.builder;
  mlir::Value x = b.input("x", {8, 8, 8}, DType::F32);
  x = ir::Builder::name(b.elementwise(ir::Function::Exp, {x}), "first");
  x = ir::Builder::name(b.elementwise(ir::Function::Sin, {x}), "open");
  b.output("y", ir::Builder::name(b.elementwise(ir::Function::Cos, {x}), "last"), DType::F32);
  const Plan made = plan(
      graph, {.devices = 12, .options = {.shards = shardsOf({"first=(2,3,2)", "last=(2,3,2)"})}});
  EXPECT_EQ(opNamed(made, "open").tuples, Tuples({{2, 3, 2}}));
  EXPECT_EQ(opNamed(made, "open").source, Source::Search);
  EXPECT_TRUE(made.collectives.empty());
}

TEST(Pins, FindOpsByGlobAndByParameter) {
  const Plan made =
      plan(matmulChain({1, 2, 30}), onEight({"matmul?=((1,1),(1,8))", "weight30=((2,1),(1,2))"}));
  EXPECT_EQ(toString(made.ops[0].tuples), "((1,1),(1,8))");
  EXPECT_EQ(toString(made.ops[1].tuples), "((1,1),(1,8))");
  EXPECT_EQ(toString(made.ops[2].tuples), "((2,1),(1,2))");
}

TEST(Pins, ATiedWeightsPinGoesToTheReaderOfItsForm) {
  const Plan made = plan(
      gpt2(2, 8),
      {.devices = 2, .options = {.shards = shardsOf({"transformer.wte.weight=((1,1,1),(2,1))"})}});
  EXPECT_EQ(opNamed(made, "lm_head").source, Source::User);
  EXPECT_THAT(notesOf(made), HasSubstr("does not pin transformer.wte"));
}

TEST(Pins, FlagsBeatTheModelsWhichBeatTheMode) {
  Graph graph = matmulChain({1, 2, 3, 4});
  ir::addPin(graph.module, "matmul[12]=((2,2),(2,2))");
  for (ir::DotOp op : ir::bodyOf(graph.module).getOps<ir::DotOp>()) {
    if (ir::nameOf(op) != "matmul3") continue;
    op->setAttr(ir::kShardAttr, mlir::StringAttr::get(graph.context.get(), "((4,1),(1,2))"));
  }
  const Plan made = plan(graph, onEight({"matmul1=((1,1),(1,8))"}));
  EXPECT_EQ(toString(made.ops[0].tuples), "((1,1),(1,8))");
  EXPECT_EQ(toString(made.ops[1].tuples), "((2,2),(2,2))");
  EXPECT_EQ(toString(made.ops[2].tuples), "((4,1),(1,2))");
  EXPECT_EQ(toString(made.ops[3].tuples), "((8,1),(1,1))");
  EXPECT_EQ(made.ops[2].source, Source::User);
  EXPECT_EQ(made.ops[3].source, Source::Default);
  EXPECT_FALSE(made.search);

  ir::addPin(graph.module, "gone=((1,1),(1,1))");
  EXPECT_THAT(planning(graph, onEight({})), isRefusedWith("the model's pin gone="));
}

TEST(Pins, IllegalOnesAreRefusedWithALegalOne) {
  const Graph graph = matmulChain({1, 2});
  const auto pinning = [&](const char* pin) { return planning(graph, onEight({pin})); };
  EXPECT_THAT(pinning("matmul1=((2,4),(2,2))"),
              isRefusedWith("matmul1", "4 ways in the first operand and 2 in the second",
                            "try ((2,4),(4,1)) or ((2,2),(2,2))"));
  EXPECT_THAT(pinning("matmul1=((16,1),(1,1))"),
              isRefusedWith("16 slices", "only 8", "try ((8,1),(1,1))"));
  EXPECT_THAT(pinning("matmul1=((3,1),(1,1))"),
              isRefusedWith("not divide the 8", "try ((2,1),(1,1))"));
  EXPECT_THAT(pinning("matmul1=((2,1,1),(1,1))"),
              isRefusedWith("[32, 64] and [64, 64]", "try ((2,1),(1,1))"));
  EXPECT_THAT(pinning("matmul1=((2,1),)"), isRefusedWith("one tuple an operand"));
  EXPECT_THAT(pinning("matmul1=((2147483647,2147483647),(2147483647,2147483647))"),
              isRefusedWith("only 8"));
  EXPECT_THAT(pinning("matmlu1=((8,1),(1,1))"),
              isRefusedWith("matmlu1", "nearest name is matmul1"));
  EXPECT_THAT(pinning("wieght2=((8,1),(1,1))"), isRefusedWith("nearest name is weight2"));
  EXPECT_THAT(pinning("\x1b[2J=((8,1),(1,1))"), ::testing::Not(isRefusedWith("\x1b")));
  EXPECT_THAT(planning(graph, onEight({"matmul*=((8,1),(1,1))", "weight2=((1,1),(1,8))"})),
              isRefusedWith("matmul*", "weight2", "give matmul2 different strategies"));
  EXPECT_THAT(planning(graph, onEight({"matmul1=((8,1),(1,1))"}, Mode::DataParallel)),
              isRefusedWith("data-parallel", "--shard"));
}

TEST(Pins, ADimensionThatMustBeWholeIsRefused) {
  Graph graph;
  ir::Builder& b = graph.builder;
  b.output("y", ir::Builder::name(b.cumsum(b.input("x", {4, 6}, DType::F32), 1), "sums"),
           DType::F32);
  EXPECT_THAT(planning(graph, onEight({"sums=(2,2)"})),
              isRefusedWith("second dimension", "whole", "try ((2,1),)"));
}

TEST(Pins, MaySplitUnevenlyAndIntoMoreSlicesThanElements) {
  Graph graph;
  ir::Builder& b = graph.builder;
  b.output(
      "y",
      ir::Builder::name(
          b.matmul(b.input("x", {5, 2}, DType::F32), b.input("w", {2, 7}, DType::F32)), "product"),
      DType::F32);
  std::mt19937 random(1);
  const ir::NamedTensors given = {{"x", randomTensor(DType::F32, {5, 2}, random)},
                                  {"w", randomTensor(DType::F32, {2, 7}, random)}};
  const PlanRequest request{.devices = 30,
                            .options = {.shards = shardsOf({"product=((2,5),(5,3))"})}};
  EXPECT_EQ(toString(plan(graph, request).ops[0].tuples), "((2,5),(5,3))");
  EXPECT_TRUE(partitionsAsPlanned(graph, request, &given));
}

TEST(Pins, ACountIsSpreadOverHeadsAndNeverCutsThroughQueryKeyAndValue) {
  // The weight's factors are [768, 3, 12, 64].
  const Plan fused = plan(
      gpt2(2, 8), {.devices = 6, .options = {.shards = shardsOf({"*.c_attn=((1,1,1),(1,6))"})}});
  const PlannedTensor& weight = parameterNamed(fused, "transformer.h.3.attn.c_attn.weight");
  EXPECT_EQ(weight.slices, Shape({1, 6}));
  EXPECT_EQ(largestLocalShape(fused.mesh, weight.layout, weight.factors), Shape({768, 3, 2, 64}));

  const Plan grouped =
      plan(smallLlama(8, 2),
           {.devices = 4, .options = {.shards = shardsOf({"*.q_proj=((1,1,1),(4,1))"})}});
  const PlannedTensor& query = parameterNamed(grouped, "model.layers.0.self_attn.q_proj.weight");
  const Shape local = largestLocalShape(grouped.mesh, query.layout, query.factors);
  EXPECT_EQ(Shape(local.begin(), local.begin() + 2), Shape({1, 2}));
}

TEST(Pins, EveryPrintedStrategyCanBePinned) {
  const Graph graph = smallLlama(8, 2);
  for (uint64_t seed = 0; seed < 4; ++seed) {
    const Plan drawn = plan(graph, {.devices = 12, .options = {.randomStrategy = seed}});
    PlanRequest request{.devices = 12};
    for (const PlannedOp& op : drawn.ops) request.options.shards[op.name] = op.tuples;
    const Plan pinned = plan(graph, request);
    for (auto [have, want] : llvm::zip_equal(pinned.ops, drawn.ops))
      EXPECT_EQ(have.tuples, want.tuples);
  }
}

}  // namespace
}  // namespace partita::testing
