// Shapes that take the generated kernels down each of their paths.

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "tests/backend/compiled.h"

namespace partita::testing {
namespace {

using ir::Combiner;
using ir::Function;
using ::testing::HasSubstr;
using ::testing::Not;

class Kernels : public OnTarget {
 protected:
  mlir::Value input(const Shape& shape, DType type = DType::F32, int64_t limit = 5) {
    const std::string name = concat("in", inputs.size());
    inputs[name] = randomTensor(type, shape, random, limit);
    return b.cast(b.input(name, shape, type), type);
  }
  void output(mlir::Value value) { b.output(concat("out", outputs++), value, ir::dtypeOf(value)); }

  Graph graph;
  ir::Builder& b = graph.builder;
  ir::NamedTensors inputs;
  std::mt19937 random{7};
  int outputs = 0;
};
INSTANTIATE_TEST_SUITE_P(Both, Kernels, OnTarget::both(), OnTarget::name);

TEST_P(Kernels, NormaliseRowsOfEveryLength) {
  for (const int64_t width : {2, 24, 100, 768, 1001, 4096, 20000, 70001}) {
    const mlir::Value x = b.elementwise(Function::Add, {input({3, width}), input({width})});
    output(b.norm({x, input({width})}, {1}, 1e-5, true));
    output(x);
    output(b.softmax(input({2, width}), {1}, true));
  }
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 2e-5));
}

TEST_P(Kernels, ReduceAlongOuterAndScatteredDimensions) {
  output(b.reduce(Combiner::Sum, input({5, 4100}), {0}));
  output(b.softmax(input({3, 7, 2048}), {1}));
  output(b.reduce(Combiner::Max, input({6, 5, 16}), {0, 2}));
  output(b.argmax(input({3, 300}), 1, false, false));
  output(b.cumsum(input({5, 77}, DType::I64), 1));
  output(b.cumsum(input({100, 3}), 0));
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 2e-5));
}

TEST_P(Kernels, ReadViewsThatBreakAlignment) {
  const mlir::Value x = input({4, 40}, DType::BF16);
  for (const int64_t start : {0, 1, 2, 4, 8}) {
    const mlir::Value part = b.slice(x, 1, start, 32);
    output(b.elementwise(Function::Mul, {part, b.slice(x, 1, 39, 32, -1)}));
    output(b.matmul(part, input({32, 8}, DType::BF16)));
  }
  output(b.concatenate({x, input({4, 8}, DType::BF16)}, 1));
  output(b.take(x, input({16}, DType::I64, 40), 1, false));
  output(b.take(x, input({3}, DType::I64, 4), 0, false));
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 1e-2));
}

TEST_P(Kernels, FindTheLargestOfValuesThatWereRoundedOnTheWay) {
  const mlir::Value x = input({9, 64}, DType::BF16);
  const mlir::Value y = b.elementwise(Function::Mul, {x, input({64}, DType::BF16)});
  const mlir::Value largest = b.cast(b.reduce(Combiner::Max, y, {1}), DType::BF16);
  output(largest);
  output(b.elementwise(Function::Equal, {y, b.reshape(largest, {9, 1})}));
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 0));
}

TEST_P(Kernels, KeepTheSumsOfAProductOfHalvesInF32) {
  for (const DType type : {DType::BF16, DType::F16}) {
    mlir::Value product = b.matmul(input({2, 9, 259}, type), input({2, 259, 16}, type));
    product.setType(ir::tensorType(b.context(), DType::F32, ir::shapeOf(product)));
    output(product);
  }
  EXPECT_THAT(Compiled(graph.module, options()).source(), HasSubstr(".isWide = true"));
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 1e-5));
}

TEST_P(Kernels, AttendInARowThatIsAllUnderTheLowestFloat) {
  const mlir::Value heads = input({2, 8, 8}, DType::BF16);
  std::vector<double> mask(16, std::numeric_limits<float>::lowest());
  mask[0] = 0;
  inputs["mask"] = ir::Tensor::ofReals(DType::F32, {2, 8}, mask);
  output(b.attention({.equation = "bid,bjd,bje,bj->bie", .queries = "i"},
                     {heads, heads, heads, b.input("mask", {2, 8}, DType::F32)}));
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options(), 1e-2));
}

TEST_P(Kernels, ApplyBiasResidualAndActivationInTheProduct) {
  const mlir::Value x = input({2, 5, 16});
  const auto weight = [&](const Shape& shape) {
    return b.constant(randomTensor(DType::F32, shape, random));
  };
  const mlir::Value wide =
      b.elementwise(Function::Add, {b.matmul(x, weight({16, 67})), weight({67})});
  const mlir::Value hidden = b.elementwise(Function::GeluTanh, {wide});
  const mlir::Value narrow =
      b.elementwise(Function::Add, {weight({16}), b.matmul(hidden, weight({67, 16}))});
  output(b.elementwise(Function::Relu, {b.elementwise(Function::Add, {x, narrow})}));
  output(hidden);
  const backend::Summary summary = Compiled(graph.module, options()).summary();
  EXPECT_EQ(summary.launches, 2);
  EXPECT_EQ(summary.kernels, 0);
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options()));
}

TEST_P(Kernels, AttendWithHeadsTooWideForFastMemory) {
  output(b.attention({"id,jd,je->ie", "i", 0.01, true},
                     {input({3, 520}), input({3, 520}), input({3, 4})}));
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options()));
}

TEST_P(Kernels, GiveAResidualAndItsNormOneLaunch) {
  const mlir::Value sum = b.elementwise(Function::Add, {input({8, 256}), input({8, 256})});
  output(b.norm({sum, input({256}), input({256})}, {1}, 1e-5, true));
  output(sum);
  EXPECT_EQ(Compiled(graph.module, options()).summary().launches, 1);
  EXPECT_GT(Compiled(graph.module, {.target = GetParam(), .fusion = false}).summary().launches, 5);
}

TEST_P(Kernels, KeepNamesOutOfTheCode) {
  const std::string hostile = "a\"\n#error no */ @ \\\n\xc3\xa9";
  output(ir::Builder::name(b.elementwise(Function::Exp, {input({4})}), hostile));
  EXPECT_THAT(Compiled(graph.module, options()).source(), Not(HasSubstr("#error")));
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options()));
}

TEST_P(Kernels, RefuseAnIndexOutsideASplitTable) {
  const mlir::Value rows = b.take(input({5, 8}), input({3}, DType::I64), 0, false);
  output(ir::Builder::name(rows, "embed"));
  ir::setMesh(graph.module, {{2}});
  ir::Strategy strategy(3);
  strategy[ir::factorMapOf(rows.getDefiningOp()).onlyInOperand(0)[0]] = {0};
  ir::setStrategy(rows.getDefiningOp(), strategy);
  inputs["in1"] = ir::Tensor::ofIntegers(DType::I64, {3}, {4, 5, 0});
  EXPECT_THAT([&] { Compiled(graph.module, options()).run(inputs); },
              ::testing::ThrowsMessage<Error>(::testing::AllOf(
                  HasSubstr("status 2"), HasSubstr("index 5"), HasSubstr("embed"))));
}

// Element (i, j) is whether i + j is the largest sum, so only the very last is true.
ir::NamedTensors buildLargeTensor(Graph& graph) {
  constexpr int64_t kRows = (1 << 15) + 1, kColumns = 1 << 16;
  ir::Builder& b = graph.builder;
  const mlir::Value i = b.input("i", {kRows, 1}, DType::I32);
  const mlir::Value j = b.input("j", {kColumns}, DType::I32);
  const mlir::Value rest =
      b.elementwise(Function::Sub, {b.scalar(kRows + kColumns - 2, DType::I32), i});
  const mlir::Value large = b.elementwise(Function::Equal, {rest, j});
  b.output("last", b.slice(b.slice(large, 0, kRows - 1, 1), 1, kColumns - 2, 2), DType::Bool);
  const auto counting = [](const Shape& shape) {
    std::vector<int64_t> values(elementCount(shape));
    std::iota(values.begin(), values.end(), 0);
    return ir::Tensor::ofIntegers(DType::I32, shape, values);
  };
  return {{"i", counting({kRows, 1})}, {"j", counting({kColumns})}};
}

TEST(KnownFault, TheLastOfMoreThanTwoToThe31ElementsIsRight) {
  Graph graph;
  const ir::NamedTensors inputs = buildLargeTensor(graph);
  // Without fusion the large tensor is stored.
  Compiled compiled(graph.module, {.fusion = false});
  ASSERT_GT(compiled.summary().activationBytes, int64_t{1} << 31);
  EXPECT_THAT(compiled.run(inputs).at("last").integers(), ::testing::ElementsAre(0, 1));
}

// Two billion threads are too many for the twin.
TEST(KnownFault, CudaKernelsOfSuchATensorCountIn64Bits) {
  Graph graph;
  buildLargeTensor(graph);
  std::istringstream source(
      Compiled(graph.module, {.target = backend::Target::Cuda, .fusion = false}).source());
  std::vector<std::string> types;
  for (std::string line; std::getline(source, line);) {
    if (line.find("blockIdx.x") == std::string::npos) continue;
    types.emplace_back(
        line.find("int64_t first = ((int64_t(gridDim.x) - 1 - int64_t(blockIdx.x))") ==
                std::string::npos
            ? "int"
            : "int64_t");
  }
  EXPECT_THAT(types, ::testing::ElementsAre("int", "int64_t", "int64_t"));
}

}  // namespace
}  // namespace partita::testing
