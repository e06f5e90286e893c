// Whatever the plan, a partitioned graph gives what one device gives.

#include "tests/passes/partition/support.h"

namespace partita::testing {
namespace {

using ::testing::IsSupersetOf;

ir::FactorOp onlyOpOf(mlir::ModuleOp graph) {
  return *ir::bodyOf(graph).getOps<ir::FactorOp>().begin();
}

void expectEveryStrategyToAgree(const Mesh& mesh, llvm::function_ref<bool(const OpSample&)> wants) {
  const auto context = ir::createContext();
  for (const OpSample& sample : opSamples()) {
    if (!wants(sample)) continue;
    const mlir::OwningOpRef<mlir::ModuleOp> graph = ir::createGraph(*context);
    ir::Builder builder(*graph);
    const ir::NamedTensors inputs = sample.build(builder);
    const ir::NamedTensors expected = ir::interpret(*graph, inputs);
    ir::setMesh(*graph, mesh);
    for (const ir::Strategy& strategy : allStrategies(onlyOpOf(*graph), mesh)) {
      ir::setStrategy(onlyOpOf(*graph), strategy);
      ASSERT_TRUE(areClose(runPartitioned(*graph, inputs), expected, toleranceFor(sample.type)))
          << "under " << ::testing::PrintToString(strategy);
    }
  }
}

TEST(EveryOp, AgreesUnderEveryStrategyInEveryType) {
  expectEveryStrategyToAgree({{2}}, [](const OpSample&) { return true; });
}

TEST(EveryOp, AgreesWhenSomeSlicesAreEmpty) {
  expectEveryStrategyToAgree({{11}}, [](const OpSample& sample) { return !sample.isEven; });
}

TEST(EveryOp, AgreesUnderEveryStrategyOnTwoAxes) {
  expectEveryStrategyToAgree({{2, 3}}, [](const OpSample& sample) {
    return sample.type == DType::F32 || sample.type == DType::Bool;
  });
}

TEST(EveryOp, AgreesWithFactorsOfSizeOneThatOnlySomeTensorsHave) {
  using Value = mlir::Value;
  const std::vector<std::function<Value(ir::Builder&, Value, Value)>> builds = {
      [](ir::Builder& b, Value x, Value row) { return b.elementwise(ir::Function::Add, {x, row}); },
      [](ir::Builder& b, Value x, Value row) { return b.norm({x, row}, {1}, 0.1, true); },
      [](ir::Builder& b, Value x, Value row) { return b.dot("ab,ab->a", x, row); },
      [](ir::Builder& b, Value, Value row) { return b.softmax(row, {0}); },
      [](ir::Builder& b, Value, Value row) { return b.argmax(row, 0, false, false); },
      [](ir::Builder& b, Value x, Value row) {
        return b.gather("ab,ac->ac", x, b.constant(counting(ir::shapeOf(row), DType::I64)), false);
      },
      [](ir::Builder& b, Value x, Value row) {
        return b.attention({"id,jd,je,ij->ie", "i"}, {b.slice(x, 0, 0, 2), x, x, row});
      }};
  for (const auto& build : builds) {
    Graph graph;
    std::mt19937 random = seeded(1);
    const ir::NamedTensors inputs = {{"x", randomTensor(DType::F32, {3, 3}, random)},
                                     {"row", randomTensor(DType::F32, {1, 3}, random)}};
    const Value x = graph.builder.input("x", {3, 3}, DType::F32);
    const Value y = build(graph.builder, x, graph.builder.input("row", {1, 3}, DType::F32));
    graph.builder.output("y", y, ir::dtypeOf(y));
    const ir::NamedTensors expected = ir::interpret(graph.module, inputs);
    ir::setMesh(graph.module, {{2}});
    for (const ir::Strategy& strategy : allStrategies(y.getDefiningOp<ir::FactorOp>(), {{2}})) {
      split(y, strategy);
      EXPECT_TRUE(areClose(runPartitioned(graph.module, inputs), expected))
          << ir::kindOf(y.getDefiningOp()) << " under " << ::testing::PrintToString(strategy);
    }
  }
}

// The interpreter lets a rank hear only from its group, so this also checks each step's group.
TEST(Reshard, ReachesEveryLayoutFromEveryLayoutAndPartialSum) {
  Graph graph;
  const ir::NamedTensors inputs = {{"x", counting({5, 7, 3})}};
  const mlir::Value sum =
      graph.builder.reduce(ir::Combiner::Sum, graph.builder.input("x", {5, 7, 3}, DType::F32), {2});
  graph.builder.output("sum", sum, DType::F32);
  const ir::NamedTensors expected = ir::interpret(graph.module, inputs);
  const Mesh mesh{{2, 2, 3}};
  ir::setMesh(graph.module, mesh);
  for (const ir::Strategy& from : allStrategies(sum.getDefiningOp<ir::FactorOp>(), mesh)) {
    for (const Layout& to : allLayouts(2, mesh)) {
      held(split(sum, from), to.dims);
      ASSERT_TRUE(areClose(runPartitioned(graph.module, inputs), expected, 0))
          << ::testing::PrintToString(from) << " to " << ::testing::PrintToString(to.dims);
    }
  }
}

TEST(RandomGraphs, AgreeOnTwoToTwelveDevicesAndReachEveryOp) {
  std::set<std::string> kinds;
  for (int seed = 0; seed < 110; ++seed) {
    std::mt19937 random(seed);
    Graph graph;
    const ir::NamedTensors inputs = buildRandomGraph(graph, random);
    const ir::NamedTensors expected = ir::interpret(graph.module, inputs);
    for (const auto& [name, tensor] : expected) {
      ASSERT_TRUE(llvm::all_of(tensor.reals(), [](double x) { return std::isfinite(x); })) << seed;
    }
    const auto noteKinds = [&] {
      for (mlir::Operation& op : ir::bodyOf(graph.module)) {
        kinds.insert(op.getName().stripDialect().str());
      }
    };
    noteKinds();
    assignRandomStrategies(graph.module, 2 + seed % 11, random);
    partition(graph.module);
    noteKinds();
    ASSERT_TRUE(areClose(ir::interpret(graph.module, inputs), expected, 2e-5)) << "seed " << seed;
  }
  EXPECT_THAT(kinds, IsSupersetOf({"all_reduce", "all_gather", "reduce_scatter", "all_to_all",
                                   "permute", "local_slice"}));
  EXPECT_THAT(kinds,
              IsSupersetOf({"elementwise", "dot", "reduce", "gather", "reshape", "slice", "concat",
                            "cumsum", "softmax", "norm", "argmax", "attention", "iota", "constant",
                            "top_k", "dispatch", "combine", "grouped_dot"}));
}

}  // namespace
}  // namespace partita::testing
