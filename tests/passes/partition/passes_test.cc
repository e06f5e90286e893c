// Where the passes put things, and what they refuse. tests/lit shows their output in full.

#include "tests/passes/partition/support.h"

namespace partita::testing {
namespace {

using ir::Function;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Partition : public ::testing::Test {
 protected:
  Partition() { ir::setMesh(graph.module, {{2, 2}}); }

  mlir::Value negated(mlir::Value value, const ir::Strategy& strategy) {
    return split(builder.elementwise(Function::Neg, {value}), strategy);
  }
  void output(mlir::Value value) { builder.output(concat("out", outputs++), value, DType::F32); }
  void expectRefusal(const std::string& message) {
    try {
      partition(graph.module);
      ADD_FAILURE() << "not refused";
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::Refused);
      EXPECT_EQ(error.what(), message);
    }
  }

  Graph graph;
  ir::Builder& builder = graph.builder;
  mlir::Value x = builder.input("x", {8, 8}, DType::F32);
  int outputs = 0;
};

TEST_F(Partition, RunsAnOpWithNoStrategyWhole) {
  output(builder.softmax(builder.matmul(x, x), {1}));
  partition(graph.module);
  EXPECT_THAT(stepsOf(graph.module), IsEmpty());
  for (ir::FactorOp op : ir::bodyOf(graph.module).getOps<ir::FactorOp>()) {
    EXPECT_TRUE(ir::isPartitioned(op->getResult(0)));
    EXPECT_THAT(ir::layoutOf(op->getResult(0)).usedAxes(), IsEmpty());
  }
}

TEST_F(Partition, ReducesAPartialResultOnceForAllReaders) {
  const mlir::Value sum =
      split(builder.reduce(ir::Combiner::Sum, held(x, {{}, {0}}), {1}), {{}, {0}});
  output(negated(sum, {{}}));
  output(negated(sum, {{0}}));
  partition(graph.module);
  EXPECT_THAT(stepsOf(graph.module), ElementsAre("all_reduce", "local_slice"));
}

TEST_F(Partition, ScattersAPartialResultThatIsHeldSplit) {
  const mlir::Value sum =
      split(builder.reduce(ir::Combiner::Sum, held(x, {{}, {0}}), {1}), {{}, {0}});
  output(negated(held(sum, {{0}}), {{0}}));
  partition(graph.module);
  EXPECT_THAT(stepsOf(graph.module), ElementsAre("reduce_scatter"));
}

TEST_F(Partition, SharesEqualReshardsAndEqualFirstSteps) {
  held(x, {{0}, {1}});
  output(negated(x, {{}, {}}));
  output(negated(x, {{}, {}}));
  output(negated(x, {{}, {1}}));
  partition(graph.module);
  EXPECT_THAT(stepsOf(graph.module), ElementsAre("all_gather", "all_gather"));
}

TEST_F(Partition, MakesConstantsAndIotasInEachReadersLayout) {
  const mlir::Value table = builder.constant(counting({8, 8}));
  output(negated(table, {{0}, {}}));
  output(negated(table, {{}, {1, 0}}));
  output(table);
  builder.output("positions", negated(builder.iota(8), {{1}}), DType::I64);
  const ir::NamedTensors inputs = {{"x", counting({8, 8})}};
  const ir::NamedTensors expected = ir::interpret(graph.module, inputs);
  partition(graph.module);
  EXPECT_THAT(stepsOf(graph.module), IsEmpty());
  EXPECT_EQ(countOps(graph.module, "constant"), 3);
  EXPECT_TRUE(areClose(ir::interpret(graph.module, inputs), expected, 0));
}

TEST_F(Partition, ReturnsAnOutputInItsHeldLayout) {
  output(held(x, {{0}, {}}));
  ir::OutputOp out = *ir::bodyOf(graph.module).getOps<ir::OutputOp>().begin();
  ir::setHeldLayout(out, {{{}, {0}}});
  partition(graph.module);
  EXPECT_EQ(ir::layoutOf(out.getValue()), (Layout{{{}, {0}}}));
}

TEST_F(Partition, GivesACompositesLastOpItsHeldLayoutAndType) {
  const mlir::Value narrow = held(builder.cast(x, DType::BF16), {{}, {0}});
  output(held(split(builder.softmax(narrow, {1}), {{}, {0}}), {{0}, {}}));
  partition(graph.module);
  EXPECT_THAT(stepsOf(graph.module),
              ElementsAre("local_slice", "all_reduce", "all_reduce", "all_to_all"));
  ir::OutputOp out = *ir::bodyOf(graph.module).getOps<ir::OutputOp>().begin();
  EXPECT_EQ(ir::dtypeOf(out.getValue()), DType::BF16);
  EXPECT_EQ(ir::layoutOf(out.getValue()), (Layout{{{0}, {}}}));
}

TEST_F(Partition, KeepsRepeatedBlocksAlike) {
  const mlir::Value mask = held(builder.input("mask", {8, 8}, DType::F32), {{}, {0}});
  const mlir::Value table = builder.constant(counting({8}));
  mlir::Value hidden = held(x, {{0}, {}});
  for (int block = 0; block < 3; ++block) {
    builder.setScope(concat("layer", block));
    const auto inBlock = [&](mlir::Value value, const ir::Strategy& strategy) {
      ir::setBlock(value.getDefiningOp(), block);
      return split(value, strategy);
    };
    const mlir::Value weight = builder.parameter({concat("weight", block), {8, 8}});
    hidden = inBlock(builder.matmul(hidden, held(weight, {{1, 0}, {}})), {{0}, {1}, {}});
    hidden = inBlock(builder.elementwise(Function::Add, {hidden, mask}), {{0}, {1}});
    hidden = inBlock(builder.norm({hidden, table}, {1}, 1e-5, true), {{0}, {1}});
    held(hidden, {{0}, {}});
  }
  output(hidden);
  partition(graph.module);

  std::map<int64_t, std::vector<std::pair<std::string, mlir::Type>>> blocks;
  std::vector<int64_t> order;
  for (mlir::Operation& op : ir::bodyOf(graph.module).without_terminator()) {
    const std::optional<int64_t> block = ir::blockOf(&op);
    if (!block) {
      EXPECT_TRUE((llvm::isa<ir::InputOp, ir::ParameterOp, ir::OutputOp>(op)) ||
                  ir::nameOf(&op) == "mask");
      continue;
    }
    EXPECT_THAT(ir::nameOf(&op), ::testing::StartsWith(concat("layer", *block, "/")));
    blocks[*block].emplace_back(ir::kindOf(&op), op.getResult(0).getType());
    order.push_back(*block);
  }
  EXPECT_TRUE(llvm::is_sorted(order));
  EXPECT_GT(blocks[0].size(), 15);
  EXPECT_TRUE(blocks[0] == blocks[1] && blocks[1] == blocks[2]);
}

TEST_F(Partition, RefusesToSplitAWholeFactor) {
  output(split(ir::Builder::name(builder.cumsum(x, 1), "running"), {{}, {0}}));
  expectRefusal("running: cannot split factor b");
}

TEST_F(Partition, RefusesAnAxisUsedTwice) {
  output(negated(x, {{0}, {0}}));
  expectRefusal("neg: mesh axis 0 is used twice");
}

TEST_F(Partition, RefusesAnAxisThatIsNotOnTheMesh) {
  output(split(builder.softmax(x, {1}), {{2}, {}}));
  expectRefusal("softmax: axis 2 is not on the mesh [2, 2]");
}

TEST_F(Partition, RefusesAHeldLayoutOfAnotherRank) {
  x.getDefiningOp()->setAttr(ir::kHeldAttr,
                             ir::toAttribute(builder.context(), {8}, Layout::whole(1)));
  expectRefusal("x: is held in a layout of 1 dimensions, but has the shape [8, 8]");
}

TEST_F(Partition, RefusesAPartialHeldLayout) {
  ir::setHeldLayout(x.getDefiningOp(), {{{}, {}}, {0}});
  expectRefusal("x: cannot be held as a partial value");
}

TEST_F(Partition, RefusesAnEmptyMesh) {
  ir::setMesh(graph.module, {{2, 0}});
  expectRefusal("the mesh [2, 0] must have 1 to 16777216 devices");
}

}  // namespace
}  // namespace partita::testing
