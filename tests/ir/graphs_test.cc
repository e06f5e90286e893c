// Building, printing, analysing and running whole graphs.

#include <fstream>

#include "mlir/Parser/Parser.h"

#include "ir/analysis/dimension_classes.h"
#include "tests/ir/support.h"

namespace partita::testing {
namespace {

using ir::Function;
using ::testing::ElementsAre;
using Graphs = OnConstants;

std::string textOf(mlir::ModuleOp graph) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  graph.print(stream);
  return text;
}

void expectRoundTrip(mlir::ModuleOp graph, const ir::NamedTensors& inputs) {
  const auto context = ir::createContext();
  const auto parsed = mlir::parseSourceString<mlir::ModuleOp>(textOf(graph), context.get());
  ASSERT_TRUE(parsed);
  EXPECT_EQ(textOf(*parsed), textOf(graph));
  EXPECT_TRUE(areClose(ir::interpret(*parsed, inputs), ir::interpret(graph, inputs), 0));
}

TEST_F(Graphs, EveryOpSurvivesPrintingAndParsing) {
  ir::NamedTensors inputs;
  for (const OpSample& sample : opSamples()) inputs.merge(sample.build(builder));
  for (DType type : {DType::F32, DType::BF16, DType::F16, DType::I32, DType::I64, DType::Bool}) {
    builder.output(nameOf(type), constant({5}, {0, -1.5, 1e-7, kInfinity, kNan}, type), type);
  }
  expectRoundTrip(graph.module, inputs);
}

TEST_F(Graphs, PlansSurvivePrintingAndParsing) {
  std::mt19937 random = seeded(5);
  const ir::NamedTensors inputs = buildRandomGraph(graph, random);
  assignRandomStrategies(graph.module, 12, random);
  expectRoundTrip(graph.module, inputs);
}

TEST_F(Graphs, TheBuilderNamesTheScopeAndTheShapesAndLeavesNothingBehind) {
  const Value x = builder.input("x", {2, 3}, DType::F32);
  const Value y = builder.input("y", {4}, DType::I64);
  builder.setScope("layer");
  EXPECT_THAT([&] { builder.matmul(x, x); },
              throwsError("layer: cannot multiply the shapes [2, 3] and [2, 3]"));
  EXPECT_THAT([&] { builder.elementwise(Function::Add, {x, y}); },
              throwsError("layer: the shapes [2, 3] and [4] do not match"));
  EXPECT_THAT([&] { builder.elementwise(Function::Exp, {y}); },
              throwsError("layer: exp does not take i64"));
  EXPECT_THAT([&] { builder.reshape(x, {5}); }, throwsError("cannot make 5 elements from 6"));
  EXPECT_THAT([&] { builder.reshape(x, {-1, 6}); }, throwsError("is empty"));
  EXPECT_THAT([&] { builder.slice(x, 1, 2, 2); },
              throwsError("2 elements from 2 in steps of 1 do not fit in 3"));
  EXPECT_THAT([&] { builder.softmax(x, {2}); }, throwsError("[2, 3] has no dimension 2"));
  EXPECT_THAT([&] { builder.transpose(x, {0, 0}); }, throwsError("dimension 0 comes twice"));
  EXPECT_THAT([&] { builder.broadcast(x, {2, 4}); }, throwsError("cannot broadcast [2, 3] to"));
  EXPECT_THAT([&] { builder.input("z", {1LL << 40, 1LL << 40}, DType::F32); },
              throwsError("is too large"));
  EXPECT_EQ(ir::bodyOf(graph.module).getOperations().size(), 3);
}

TEST_F(Graphs, AFactorRuleGivesLayoutsAndLocalSizes) {
  const ir::FactorRule rule =
      builder.matmul(counting({5, 7}), counting({7, 2})).getDefiningOp<ir::FactorOp>().factorRule();
  const ir::Strategy strategy{{1}, {2, 0}, {}};
  EXPECT_EQ(rule.toString(), "ab,bc->ac");
  EXPECT_EQ(rule.operandLayout(1, strategy), (Layout{{{2, 0}, {}}}));
  EXPECT_EQ(rule.resultLayout(strategy), (Layout{{{1}, {}}, {0, 2}}));
  EXPECT_THAT(rule.localSizes({{2, 2, 3}}, strategy), ElementsAre(3, 2, 2));
}

TEST_F(Graphs, DeclaredDimensionsWithAnOpenBracketAreRefused) {
  EXPECT_FALSE(ir::parseDeclaredDims("a(bc"));
}

TEST_F(Graphs, DimensionClassesFollowFactorsThroughOps) {
  const Value x = builder.input("x", {4, 3}, DType::F32);
  const Value y = builder.transpose(builder.matmul(x, counting({3, 3})), {1, 0});
  const ir::DimensionClasses classes(graph.module);
  EXPECT_EQ(classes.count(), 3);
  EXPECT_THAT(classes.ofValue(y), ElementsAre(2, 0));
  EXPECT_THAT(classes.batch(), ElementsAre(0));
}

TEST(IndependentBatchRows, AreZeroOnceRowsMixOrKnowTheirPosition) {
  using Value = mlir::Value;
  const auto rowsAfter = [](const std::function<Value(ir::Builder&, Value)>& build) {
    Graph graph;
    const Value x = graph.builder.input("x", {4, 4}, DType::F32);
    graph.builder.output("y", build(graph.builder, x), DType::F32);
    return ir::independentBatchRows(graph.module);
  };
  EXPECT_EQ(rowsAfter([](auto& b, Value x) { return b.softmax(x, {1}); }), 4);
  EXPECT_EQ(rowsAfter([](auto& b, Value x) { return b.softmax(x, {0}); }), 0);
  EXPECT_EQ(rowsAfter([](auto& b, Value x) { return b.cumsum(x, 0); }), 0);
  EXPECT_EQ(rowsAfter([](auto& b, Value x) { return b.transpose(x, {1, 0}); }), 0);
  EXPECT_EQ(rowsAfter([](auto& b, Value x) { return b.dot("ab,cb->ac", x, x); }), 0);
  EXPECT_EQ(rowsAfter([](auto& b, Value x) {
              return b.dot("ab,a->ab", x, b.cast(b.iota(4), DType::F32));
            }),
            0);
}

TEST_F(Graphs, TheInterpreterFillsAndMissesInputs) {
  builder.output("mask", builder.input("mask", {2}, DType::I64, 1), DType::I64);
  EXPECT_THAT(ir::interpret(graph.module, {}).at("mask").reals(), are({1, 1}));
  builder.input("x", {2, 3}, DType::F32);
  EXPECT_THAT([&] { ir::interpret(graph.module, {}); }, throwsError("x needs 6 values"));
}

TEST_F(Graphs, TheInterpreterReadsParametersAndRefusesAShortFile) {
  const std::string file = ::testing::TempDir() + concat("partita_weights_", getpid());
  const std::array<int16_t, 3> stored{7, -2, 300};
  std::ofstream(file).write(reinterpret_cast<const char*>(stored.data()), sizeof stored);
  const Value weight = builder.parameter({"w", {2}, DType::I16, file, 2});
  builder.output("w", weight, DType::I32);
  EXPECT_THAT(ir::interpret(graph.module, {}).at("w").reals(), are({-2, 300}));
  for (const int offset : {4, 100}) {
    weight.getDefiningOp<ir::ParameterOp>().setOffset(offset);
    EXPECT_THAT([&] { ir::interpret(graph.module, {}); }, throwsError("bytes are too few"));
  }
  std::filesystem::remove(file);
}

TEST_F(Graphs, TheInterpreterNoticesAMissingReduction) {
  ir::setMesh(graph.module, {{2}});
  Value x = counting({4});
  Value sum = builder.reduce(ir::Combiner::Sum, x, {0});
  builder.output("sum", sum, DType::F32);
  x.setType(ir::partitionedType(builder.context(), DType::F32, {4}, {{2}}, {{{0}}}));
  sum.setType(ir::partitionedType(builder.context(), DType::F32, {}, {{2}}, {}));
  EXPECT_THAT([&] { ir::interpret(graph.module, {}); },
              throwsError("sum: rank 1 holds another value than the ranks it copies"));
}

TEST_F(Graphs, ConstantsAreFoundThroughVeryLongChains) {
  const Value one = builder.scalar(1);
  Value sum = one;
  for (int step = 0; step < 20000; ++step) sum = builder.elementwise(Function::Add, {sum, one});
  const Value mixed = builder.elementwise(Function::Add, {sum, builder.input("x", {}, DType::F32)});
  ir::ConstantEvaluator evaluator;
  EXPECT_EQ(evaluator.evaluate(mixed), nullptr);
  EXPECT_THAT(evaluator.evaluate(sum)->reals(), are({20001}));
}

}  // namespace
}  // namespace partita::testing
