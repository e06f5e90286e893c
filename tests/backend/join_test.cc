// In training, the products of one operand are one call each way, and add to their sums themselves.

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "compiler/import/onnx/import_onnx.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "passes/plan/plan_graph.h"
#include "passes/plan/simulation/finished_step.h"
#include "tests/backend/random_model.h"
#include "tests/support/gradients.h"

namespace partita::testing {
namespace {

using backend::Launch;
using backend::Target;
using backend::Work;
using ir::Function;
using ::testing::ElementsAre;

std::vector<Launch> launchesOf(const std::string& file, passes::PlanRequest request,
                               TrainingJob job = {}) {
  Graph graph;
  const ImportRequest dims{{.dims = {{"batch", 8}, {"seq", 16}}}};
  if (file == "hf") {
    importHuggingFace(casePath("llama") / file, dims, graph.module);
  } else {
    importOnnx(casePath("llama") / file, dims, graph.module);
  }
  job.loss = Loss::CausalLm;
  request.training = job;
  request.dtype = DType::BF16;
  passes::attachLoss(graph.module, job);
  passes::runPasses(graph.module, passes::normalizePasses({.dtype = request.dtype}));
  const Plan plan = passes::planGraph(graph.module, request);
  std::vector<Launch> all;
  for (const backend::StageSummary& stage :
       passes::summarizeStep(graph.module, plan.training, {.target = Target::Cuda}).stages) {
    llvm::append_range(all, stage.launches);
  }
  return all;
}

// The sizes of the products whose names have one of these.
std::vector<Shape> productsNamed(const std::vector<Launch>& launches,
                                 const std::vector<std::string>& words) {
  std::vector<Shape> sizes;
  for (const auto& launch : launches) {
    const auto isInName = [&](const std::string& word) {
      return llvm::StringRef(launch.name).contains(word);
    };
    if (launch.work.kind == Work::Kind::Product && llvm::any_of(words, isInName)) {
      sizes.push_back({launch.work.m, launch.work.n, launch.work.k});
    }
  }
  return sizes;
}

std::vector<Shape> attentionInputs(const std::vector<Launch>& launches) {
  return productsNamed(launches,
                       {"1.self_attn.q_proj", "1.self_attn.k_proj", "1.self_attn.v_proj"});
}

// The model is 64 wide, has 8 + 2 + 2 heads of 8, and gates 88 values. A batch has 128 tokens.
TEST(JoinedLlama, HasOneProductEachWay) {
  const std::vector<Launch> launches = launchesOf("hf", {});
  EXPECT_THAT(attentionInputs(launches),
              ElementsAre(Shape{128, 96, 64}, Shape{128, 64, 96}, Shape{96, 64, 128}));
  EXPECT_THAT(productsNamed(launches, {"1.mlp.gate_proj", "1.mlp.up_proj"}),
              ElementsAre(Shape{128, 176, 64}, Shape{128, 64, 176}, Shape{176, 64, 128}));
}

TEST(JoinedLlama, WritesTheGradientsSideBySideWithoutCopies) {
  const std::vector<Launch> launches = launchesOf("hf", {});
  const auto writersOf = [&](const std::string& name, int64_t width) {
    std::vector<Work::Kind> kinds;
    for (const Launch& launch : launches) {
      const auto isJoint = [&](const backend::LaunchResult& result) {
        return result.name == name && result.bytes == 128 * width * byteWidth(DType::BF16);
      };
      if (llvm::any_of(launch.results, isJoint)) kinds.push_back(launch.work.kind);
    }
    return kinds;
  };
  // Attention writes the values', and each rotation its own.
  EXPECT_THAT(writersOf("model.layers.1.self_attn.q_proj/gradient", 96),
              ElementsAre(Work::Kind::AttentionGradient, Work::Kind::Kernel, Work::Kind::Kernel));
  EXPECT_THAT(writersOf("model.layers.1.mlp.gate_proj/gradient", 176),
              ElementsAre(Work::Kind::Kernel));
}

TEST(JoinedLlama, StaysSoUnderEachKindOfLayout) {
  const auto count = [](const passes::PlanRequest& request, const TrainingJob& job) {
    return attentionInputs(launchesOf("hf", request, job)).size();
  };
  const auto spread = [](int64_t tensor, int64_t context, int64_t stages = 1) {
    passes::PlanRequest request{.devices = 2};
    request.options.tensorParallel = tensor;
    request.options.contextParallel = context;
    request.options.pipeline = stages;
    request.options.overlapChunks = 1;
    return request;
  };
  const auto job = [](int zero, Recompute recompute = Recompute::None) {
    return TrainingJob{.microbatches = 2, .zero = zero, .recompute = recompute};
  };
  EXPECT_EQ(count(spread(2, 1), job(0)), 3);
  EXPECT_EQ(count(spread(1, 2), job(1)), 3);
  EXPECT_EQ(count(spread(1, 1), job(2, Recompute::Selective)), 3);
  EXPECT_EQ(count(spread(1, 1), job(3)), 3);
  EXPECT_EQ(count(spread(1, 1), job(3, Recompute::Full)), 4);
  EXPECT_EQ(count(spread(1, 1, 2), job(0)), 3);
}

TEST(JoinedLlama, LeavesOutTheGradientOfAFrozenWeight) {
  const TrainingJob job{.frozen = {"*q_proj*"}};
  EXPECT_THAT(attentionInputs(launchesOf("hf", {}, job)),
              ElementsAre(Shape{128, 96, 64}, Shape{128, 64, 96}, Shape{32, 64, 128}));
}

TEST(JoinedLlama, TakesAsFewProductsFromAnExport) {
  const size_t ofFolder = productsNamed(launchesOf("hf", {}), {""}).size();
  EXPECT_EQ(ofFolder, 3 * (2 * 4 + 1));
  EXPECT_EQ(productsNamed(launchesOf("model_legacy.onnx", {}), {""}).size(), ofFolder);
}

TEST(JoinedLlama, NeedsNoKernelToAddUpItsMatricesGradients) {
  std::map<Work::Kind, int> writers;
  for (const Launch& launch : launchesOf("hf", {}, {.microbatches = 2})) {
    for (const backend::LaunchResult& result : launch.results) {
      const llvm::StringRef name = result.name;
      if (launch.isInLoop && name.ends_with(".weight/gradient") && !name.contains("norm")) {
        ++writers[launch.work.kind];
      }
    }
  }
  // Four a layer, and the head's. The table's sum bears the name of its lookup.
  EXPECT_THAT(writers, ElementsAre(std::pair(Work::Kind::Product, 2 * 4 + 1)));
}

class Joining : public OnTarget, public RandomModel {
 protected:
  static constexpr int64_t kRows = 12, kWidth = 16;

  // The interpreter finds it among the inputs.
  mlir::Value weight(const std::string& name, const Shape& shape) {
    ir::Tensor& tensor = weights[name] = randomTensor(DType::F32, shape, random);
    std::vector<float> values;
    for (const double value : tensor.reals()) values.push_back(static_cast<float>(value));
    const std::filesystem::path file = folder.path() / name;
    writeFileAtomically(
        file, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
    return b.parameter({.name = name, .shape = shape, .file = file});
  }

  mlir::Value project(mlir::Value x, const std::string& name, int64_t width, bool hasInnerFirst) {
    const int64_t inner = ir::shapeOf(x).back();
    return hasInnerFirst ? b.dot("ik,kj->ij", x, weight(name, {inner, width}))
                         : b.dot("ik,jk->ij", x, weight(name, {width, inner}));
  }
  mlir::Value plus(mlir::Value x, mlir::Value y) { return b.elementwise(Function::Add, {x, y}); }
  mlir::Value squashed(mlir::Value x) {
    return b.elementwise(Function::Tanh, {times(x, b.scalar(0.2))});
  }

  // Gated layers in both layouts: with biases, with a frozen weight between two trained ones, with
  // a width that stays apart, with two results that have one gradient, and used twice.
  void buildNetwork() {
    inputs["ids"] = randomTensor(DType::I64, {kRows}, random, 7);
    mlir::Value h =
        b.take(weight("table", {7, kWidth}), b.input("ids", {kRows}, DType::I64), 0, false);
    for (const bool hasInnerFirst : {false, true}) {
      const std::string layer = hasInnerFirst ? "first_" : "last_";
      const auto part = [&](const std::string& name, int64_t width) {
        return project(h, layer + name, width, hasInnerFirst);
      };
      const auto biased = [&](const std::string& name) {
        const mlir::Value product = part(name, 24);
        return squashed(plus(product, weight(layer + name + "_bias", {24})));
      };
      const mlir::Value gate = biased("gate"), up = biased("up");
      std::vector<mlir::Value> parts = {times(gate, up)};
      for (const char* name : {"a", "b", "frozen", "c"}) parts.push_back(squashed(part(name, 8)));
      parts.push_back(squashed(part("odd", 5)));
      const mlir::Value one = part("one", 16), other = part("other", 16);
      parts.push_back(squashed(plus(one, other)));
      h = plus(h,
               squashed(project(b.concatenate(parts, 1), layer + "down", kWidth, hasInnerFirst)));
    }
    const mlir::Value left = weight("left", {kWidth, kWidth}),
                      right = weight("right", {kWidth, kWidth});
    for (int turn = 0; turn < 2; ++turn) {
      const mlir::Value gate = squashed(b.dot("ik,jk->ij", h, left));
      h = times(gate, squashed(b.dot("ik,jk->ij", h, right)));
    }
    b.output("y", h, DType::F32);
    inputs[training::kLabels] = randomTensor(DType::F32, {kRows, kWidth}, random);
  }

  // Frozen projections with low-rank updates: beside one that has none, with biases, and one whose
  // update needs its neighbour's result.
  void buildAdaptedNetwork() {
    constexpr int64_t kRank = 8;
    const auto adapted = [&](mlir::Value x, mlir::Value of, const std::string& name,
                             int64_t width) {
      const mlir::Value product = project(x, name + "_frozen", width, false);
      const mlir::Value thin = times(project(of, name + "_a", kRank, false), b.scalar(0.3));
      return plus(product, project(thin, name + "_b", width, false));
    };
    inputs["ids"] = randomTensor(DType::I64, {kRows}, random, 7);
    const mlir::Value x =
        b.take(weight("table", {7, kWidth}), b.input("ids", {kRows}, DType::I64), 0, false);
    const mlir::Value q = squashed(adapted(x, x, "q", 24));
    const mlir::Value k = squashed(project(x, "k_frozen", 8, false));
    const mlir::Value v = squashed(adapted(x, x, "v", 8));
    mlir::Value h = squashed(project(b.concatenate({q, times(k, v)}, 1), "o", kWidth, false));
    const auto biased = [&](const std::string& name) {
      const mlir::Value sum = adapted(h, h, name, 32);
      return squashed(plus(sum, weight(name + "_bias", {32})));
    };
    const mlir::Value gate = biased("gate"), up = biased("up");
    h = squashed(project(times(gate, up), "down", kWidth, false));
    const mlir::Value first = squashed(project(h, "first_frozen", kWidth, false));
    b.output("y", adapted(h, first, "second", kWidth), DType::F32);
    inputs[training::kLabels] = randomTensor(DType::F32, {kRows, kWidth}, random);
  }

  // Checks the compiled step's gradients, and returns its launches. One target adds up
  // microbatches, of which the ranks have uneven slices.
  std::vector<Launch> launchesOfCheckedStep() {
    TrainingJob job = gradientJob();
    job.frozen = {"*frozen"};
    job.microbatches = loops() ? 3 : 1;
    passes::attachLoss(graph.module, job);
    passes::PlanRequest request{
        .devices = loops() ? 3 : 1, .options = {.mode = Mode::DataParallel}, .training = job};
    passes::runPasses(graph.module, passes::normalizePasses({}));
    const Plan plan = passes::planGraph(graph.module, request);
    backend::Options compiling = options();
    compiling.training = passes::buildTrainingStep(graph.module, *plan.training);
    ir::NamedTensors state = inputs;
    state.merge(weights);
    const ir::NamedTensors expected = ir::interpret(graph.module, state);

    Compiled compiled(graph.module, compiling);
    EXPECT_TRUE(areClose(compiled.run(inputs, "PARTITA_TWIN_ORDER=reverse"), expected));
    return compiled.summary().stages[0].launches;
  }
  bool loops() const { return GetParam() == Target::Cuda; }
  int64_t rowsOfRank() const { return loops() ? 2 : kRows; }

  TemporaryFolder folder;
  ir::NamedTensors weights;
};
INSTANTIATE_TEST_SUITE_P(Both, Joining, OnTarget::both(), OnTarget::name);

TEST_P(Joining, GivesTheInterpretersGradients) {
  buildNetwork();
  const std::vector<Shape> products = productsNamed(launchesOfCheckedStep(), {""});
  const int64_t rows = rowsOfRank();
  // The four narrow ones, and the pair that is used twice; the two with biases.
  for (const auto& [width, count] : {std::pair(32, 4), {48, 2}}) {
    EXPECT_EQ(llvm::count(products, Shape{rows, width, kWidth}), count) << width;
    EXPECT_EQ(llvm::count(products, Shape{rows, kWidth, width}), count) << width;
  }
}

TEST_P(Joining, KeepsProjectionsTogetherUnderLowRankUpdates) {
  buildAdaptedNetwork();
  const std::vector<Launch> launches = launchesOfCheckedStep();
  const std::vector<Shape> products = productsNamed(launches, {""});
  const int64_t rows = rowsOfRank();
  for (const int64_t width : {24 + 8 + 8, 32 + 32}) {
    EXPECT_EQ(llvm::count(products, Shape{rows, width, kWidth}), 1) << width;
    EXPECT_EQ(llvm::count(products, Shape{rows, kWidth, width}), 1) << width;
    EXPECT_EQ(llvm::count(products, Shape{width, kWidth, rows}), 0) << "a frozen gradient";
  }
}

}  // namespace
}  // namespace partita::testing
