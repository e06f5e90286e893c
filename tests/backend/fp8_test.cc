// Steps with FP8 products against the interpreter, which tests/python/test_fp8.py holds to PyTorch.

#include <span>

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "ir/builder/experts.h"
#include "ir/dialect/annotations.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "passes/partition/partition.h"
#include "passes/passes.h"
#include "passes/plan/plan_graph.h"
#include "passes/plan/simulation/finished_step.h"
#include "tests/backend/compiled.h"
#include "tests/support/gradients.h"

namespace partita::testing {
namespace {

using backend::Launch;
using backend::Target;
using ir::Function;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;
using Value = mlir::Value;

constexpr int64_t kRows = 128, kWidth = 32, kInner = 64, kExperts = 4, kOdd = 10;

// A gated MLP, a layer of experts, a layer whose width no library takes, and a head. Frozen
// weights are narrow.
class Fp8Step {
 public:
  Fp8Step(passes::PlanRequest request, const TrainingJob& job) : isNarrow_(!job.frozen.empty()) {
    build();
    passes::attachLoss(graph.module, job);
    passes::runPasses(graph.module, passes::normalizePasses({.dtype = DType::BF16}));
    if (isNarrow_) {
      passes::runPasses(graph.module,
                        {[] { return passes::createQuantizeWeights({NarrowFormat::Fp8}); }});
    }
    passes::runPasses(graph.module, {passes::createMarkFp8Products});
    request.training = job;
    request.dtype = DType::BF16;
    const Plan plan = passes::planGraph(graph.module, request);
    passes::choosePartsFor(graph.module, request.cluster, request.options, options);
    options.training = passes::buildTrainingStep(graph.module, *plan.training);
  }

  ir::NamedTensors interpreted() const {
    const mlir::OwningOpRef<mlir::ModuleOp> copy = mlir::ModuleOp(graph.module).clone();
    passes::runPasses(*copy, passes::partitionPasses());
    return ir::interpret(*copy, inputs);
  }

  backend::Summary summary() const { return Compiled(graph.module, options).summary(); }

  Graph graph;
  ir::NamedTensors inputs;
  backend::Options options{.target = Target::Cuda};

 private:
  void build() {
    ir::Builder& b = graph.builder;
    const auto layer = [&](const char* name, Value x, int64_t out, int64_t in) {
      return ir::Builder::name(b.dot("ti,oi->to", x, weight(name, {out, in})), name);
    };
    inputs["x"] = randomTensor(DType::F32, {kRows, kWidth}, random_);
    inputs["choices"] = randomTensor(DType::I64, {kRows, 2}, random_, kExperts);
    inputs[training::kLabels] = randomTensor(DType::F32, {kRows, 3}, random_);
    inputs[training::kRealRows] = ir::Tensor::ofIntegers(DType::I64, {kRows}, Shape(kRows, 1));
    // Rows of zeros, and rows of very different sizes.
    for (int64_t at = 0; at < 3 * kWidth; ++at)
      inputs["x"].setReal(at, inputs["x"].real(at) * std::array{0.0, 1e-4, 8.0}[at / kWidth]);
    const Value input = b.input("x", {kRows, kWidth}, DType::F32);
    const Value x = layer("first", input, kWidth, kWidth);
    const Value gate = b.elementwise(Function::Relu, {layer("gate", x, kInner, kWidth)});
    const Value hidden = b.elementwise(Function::Mul, {gate, layer("up", x, kInner, kWidth)});
    const Value y = b.elementwise(Function::Add, {x, layer("down", hidden, kWidth, kInner)});

    const Value choices = b.input("choices", {kRows, 2}, DType::I64);
    const Value rows =
        ir::groupedDot(b, "td,efd,tk->etf", y, weight("in", {kExperts, kInner, kWidth}), choices);
    const Value z = ir::groupedDot(b, "etf,edf,tk->td", b.elementwise(Function::Relu, {rows}),
                                   weight("out", {kExperts, kWidth, kInner}), choices);
    b.output("y", layer("head", layer("odd", z, kOdd, kWidth), 3, kOdd), DType::F32);
  }

  Value weight(const std::string& name, const Shape& shape) {
    std::vector<float> values;
    for (const double value : randomTensor(DType::F32, shape, random_).reals())
      values.push_back(static_cast<float>(value / std::sqrt(2 * shape.back())));
    // Each row's scale is then a power of two. A GPU applies it after the sum and the interpreter
    // before, so any other would round differently, and later products' codes would magnify that.
    for (size_t row = 0; isNarrow_ && row < values.size(); row += shape.back()) {
      const float wanted = std::ldexp(448.0F, -9 + static_cast<int>(row / shape.back() % 2));
      values[row + random_() % shape.back()] = wanted;
    }
    const std::filesystem::path file = folder_.path() / name;
    writeFileAtomically(file, {reinterpret_cast<const char*>(values.data()), 4 * values.size()});
    return graph.builder.parameter({.name = name + ".weight", .shape = shape, .file = file});
  }

  bool isNarrow_;
  TemporaryFolder folder_;
  std::mt19937 random_{1};
};

// The MLP's width is split, and so are the rows before and after it.
passes::PlanRequest splitInParts() {
  return {.devices = 2,
          .options = {.mode = Mode::SemiAuto,
                      .shards = {{"first", {{2, 1}, {1, 1}}},
                                 {"gate", {{1, 1}, {2, 1}}},
                                 {"up", {{1, 1}, {2, 1}}},
                                 {"down", {{1, 2}, {1, 2}}}},
                      .overlapChunks = 2}};
}

TrainingJob inMicrobatches(int64_t count, int zero = 0) {
  return {.optimizer = Optimizer::None, .microbatches = count, .zero = zero};
}

std::vector<Shape> fp8ProductsOf(const backend::Summary& step, llvm::StringRef layer) {
  std::vector<Shape> sizes;
  for (const Launch& launch : step.stages.front().launches) {
    if (launch.work.isFp8 && llvm::StringRef(launch.name).starts_with(layer))
      sizes.push_back({launch.work.m, launch.work.n, launch.work.k});
  }
  return sizes;
}

TEST(Fp8, TheTwinRoundsAsTheInterpreterDoes) {
  const Fp8Step step(splitInParts(), inMicrobatches(2));
  Compiled compiled(step.graph.module, step.options);
  EXPECT_THAT(compiled.source(), ::testing::HasSubstr("step.matmulPart"));
  EXPECT_THAT(compiled.source(), ::testing::HasSubstr("transposeFp8"));
  // Rounding to FP8 otherwise would be ten times as far off.
  EXPECT_TRUE(areClose(compiled.run(step.inputs), step.interpreted(), 8e-3));
}

TEST(Fp8, ProductsReadNarrowWeightsAsTheyAreStored) {
  TrainingJob job = inMicrobatches(2);
  job.frozen = {"gate.*", "up.*", "down.*", "in.*"};
  const Fp8Step step(splitInParts(), job);
  Compiled compiled(step.graph.module, step.options);
  EXPECT_THAT(fp8ProductsOf(compiled.summary(), "gate"), Not(IsEmpty()));
  EXPECT_TRUE(areClose(compiled.run(step.inputs), step.interpreted(), 8e-3));
}

TEST(Fp8, ProductsOfOneOperandStayJoinedInAllThreePasses) {
  const backend::Summary step = Fp8Step({}, inMicrobatches(1)).summary();
  EXPECT_THAT(fp8ProductsOf(step, "gate"),
              ElementsAre(Shape{kRows, 2 * kInner, kWidth}, Shape{kRows, kWidth, 2 * kInner},
                          Shape{2 * kInner, kWidth, kRows}));
  for (const char* layer : {"up", "odd", "head"})
    EXPECT_THAT(fp8ProductsOf(step, layer), ElementsAre());
  const auto isGrouped = [](const Launch& launch) {
    return launch.work.kind == backend::Work::Kind::GroupedProduct && launch.work.isFp8;
  };
  EXPECT_EQ(llvm::count_if(step.stages.front().launches, isGrouped), 4);
}

TEST(Fp8, AWeightIsRoundedOnceAStepAndTravelsNarrow) {
  const passes::PlanRequest request{.devices = 2, .options = {.mode = Mode::DataParallel}};
  const backend::Summary step = Fp8Step(request, inMicrobatches(4, 3)).summary();
  std::vector<int64_t> turns, gathered;
  for (const Launch& launch : step.stages.front().launches) {
    if (launch.name == "down.weight" && launch.work.kind == backend::Work::Kind::Kernel)
      turns.push_back(launch.turns);
  }
  for (const backend::StepCollective& some : step.eachCollective) {
    if (some.kind == ReshardKind::AllGather && some.name == "down") gathered.push_back(some.bytes);
  }
  ASSERT_FALSE(turns.empty());
  EXPECT_THAT(turns, Each(1));
  EXPECT_THAT(gathered, ElementsAre(kWidth * kInner));
}

}  // namespace
}  // namespace partita::testing
