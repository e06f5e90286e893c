// Whole training steps in the interpreter, among them the "Training" faults of other systems.

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "passes/partition/partition.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {
namespace {

using ir::Function;
using ir::Tensor;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pointwise;

class Step : public ::testing::Test {
 protected:
  mlir::Value given(mlir::Value source, const std::vector<double>& values) {
    state[ir::nameOf(source.getDefiningOp())] =
        Tensor::ofReals(ir::dtypeOf(source), ir::shapeOf(source), values);
    return source;
  }
  mlir::Value input(const Shape& shape, const std::vector<double>& values) {
    return given(b.input("x", shape, DType::F32), values);
  }
  mlir::Value weight(const std::string& name, const Shape& shape,
                     const std::vector<double>& values) {
    return given(b.parameter({name, shape}), values);
  }
  void set(const std::string& name, double value) {
    state[name] = Tensor::ofReals(DType::F64, {}, {value});
  }
  void setLabels(const std::vector<double>& values) {
    state[training::kLabels] = Tensor::ofReals(DType::F64, {std::ssize(values)}, values);
  }

  void attach(mlir::Value output) {
    b.output("y", output, DType::F32);
    passes::attachLoss(graph.module, job);
    passes::shrinkToMicrobatch(graph.module, job.microbatches);
  }

  // Splits every dimension of this size along the first axis of a mesh of `devices`.
  void splitSize(int64_t size, int64_t devices = 2) {
    ir::setMesh(graph.module, {{devices}});
    const auto split = [&](const Shape& sizes) {
      std::vector<Axes> axes(sizes.size());
      if (const auto at = llvm::find(sizes, size); at != sizes.end())
        axes[at - sizes.begin()] = {0};
      return axes;
    };
    for (mlir::Operation& op : ir::bodyOf(graph.module)) {
      if (llvm::isa<ir::InputOp, ir::ParameterOp>(op)) {
        ir::setHeldLayout(&op, {split(ir::shapeOf(op.getResult(0)))});
      } else if (llvm::isa<ir::FactorOp>(op) && !llvm::isa<ir::ReshapeOp>(op)) {
        ir::setStrategy(&op, split(ir::plainRule(&op).sizes));
      }
    }
  }

  // Takes `steps` from the test's state, and returns it with the last step's results.
  ir::NamedTensors run(int steps = 1) {
    step = graph.module.clone();
    passes::buildTrainingStep(*step, job);
    passes::runPasses(*step, passes::partitionPasses());
    ir::NamedTensors all = state;
    for (ir::InputOp op : ir::bodyOf(*step).getOps<ir::InputOp>()) {
      if (op.getLabel().starts_with(training::kDecayPrefix))
        all[op.getLabel().str()] = state["decay"];
    }
    for (; steps > 0; --steps) {
      for (auto& [name, tensor] : ir::interpret(*step, all)) all[name] = tensor;
    }
    return all;
  }

  void SetUp() override {
    set(training::kLearningRate, 0.5);
    set(training::kBeta1, 0.9);
    set(training::kBeta2, 0.999);
    set(training::kEpsilon, 1e-8);
    set(training::kClipNorm, HUGE_VAL);
    set(training::kRandomKey, 11);
    set(training::kDrops, 1);
    set("decay", 0);
  }

  // Rows whose cross-entropies, for the label 0, are 4, ignored, ignored, 1, 1 and 1.
  void attachUnequalRows() {
    const double four = std::log(std::exp(4) - 1), one = std::log(std::exp(1) - 1);
    const mlir::Value x = input({6, 2}, {0, four, 0, 0, 0, 0, 0, one, 0, one, 0, one});
    setLabels({0, -100, -100, 0, 0, 0});
    job.loss = Loss::CrossEntropy;
    attach(b.elementwise(Function::Add, {x, weight("bias", {2}, {0, 0})}));
  }

  Graph graph;
  ir::Builder& b = graph.builder;
  TrainingJob job{.optimizer = Optimizer::Sgd};
  ir::NamedTensors state;
  mlir::OwningOpRef<mlir::ModuleOp> step;
};

double scalar(const ir::NamedTensors& results, const std::string& name) {
  return results.at(name).real(0);
}

TEST_F(Step, MeansAreOverRealTokensNotOverRanks) {
  attachUnequalRows();
  splitSize(6);
  const ir::NamedTensors results = run();
  EXPECT_NEAR(scalar(results, training::kLoss), 1.75, 1e-6);
  EXPECT_EQ(scalar(results, training::kCount), 4);
}

TEST_F(Step, AWeightThatTwoOpsSplitInTwoWaysGetsOneSummedGradient) {
  const mlir::Value w = weight("w", {2, 2}, {1, 2, 3, 4});
  const mlir::Value first = b.matmul(input({2, 2}, {1, 0, 0, 1}), w), second = b.matmul(first, w);
  // Only the first element of w w is off, by 2. With G for its slope, the gradient is G w' + w' G.
  setLabels({5, 10, 15, 22});
  attach(second);
  splitSize(2);
  ir::setStrategy(first.getDefiningOp(), {{}, {0}, {}});
  ir::setStrategy(second.getDefiningOp(), {{}, {}, {0}});
  EXPECT_THAT(run().at("w").reals(), ElementsAre(0, 0.5, 2, 4));
}

TEST_F(Step, MeansAreOverRealTokensNotOverMicrobatches) {
  job.microbatches = 2;
  attachUnequalRows();
  const ir::NamedTensors results = run();
  EXPECT_NEAR(scalar(results, training::kLoss), 1.75, 1e-6);
  // The second class has the probabilities 1 - e^-4 and, three times, 1 - e^-1.
  const double slope = (4 - std::exp(-4) - 3 * std::exp(-1)) / 4;
  EXPECT_THAT(results.at("bias").reals(), Pointwise(DoubleNear(1e-6), {0.5 * slope, -0.5 * slope}));
}

TEST_F(Step, AnInputThatTheLossDoesNotReadAllowsMicrobatchesAndPadding) {
  job.microbatches = 2;
  given(b.input("unread", {6, 3}, DType::F32), std::vector(18, 1.0));
  attachUnequalRows();
  EXPECT_NEAR(scalar(run(), training::kLoss), 1.75, 1e-6);
  EXPECT_TRUE(passes::buildTrainingStep(graph.module, job).mayPad);
}

TEST_F(Step, AnOddVocabularyIsSplitAndNeverGathered) {
  job.loss = Loss::CrossEntropy;
  setLabels({4, 0});
  attach(b.elementwise(Function::Add, {input({2, 5}, std::vector(10, 1.0)),
                                       weight("bias", {5}, std::vector(5, 2.0))}));
  splitSize(5);
  EXPECT_NEAR(scalar(run(), training::kLoss), std::log(5), 1e-6);
  EXPECT_EQ(countOps(*step, "all_gather"), 0);
}

TEST_F(Step, TheNormCountsReplicasOnceAndClipsByIt) {
  // MSE over three elements has the gradient 2/3 of the error: 3 and 4, and 12.
  const mlir::Value split = weight("split", {2}, {4.5, 6});
  setLabels({0, 0, 0});
  attach(b.concatenate({split, weight("copied", {1}, {18})}, 0));
  ir::setMesh(graph.module, {{2}});
  ir::setHeldLayout(split.getDefiningOp(), {{{0}}});
  set(training::kClipNorm, 1.3);
  const ir::NamedTensors results = run();
  EXPECT_NEAR(scalar(results, training::kGradientNorm), 13, 1e-5);
  EXPECT_NEAR(scalar(results, "copied"), 18 - 0.5 * 1.2, 1e-5);
}

TEST_F(Step, AdamWFollowsItsDefinition) {
  job.optimizer = Optimizer::AdamW;
  setLabels({1});
  attach(weight("w", {1}, {3}));
  set("decay", 0.1);
  double w = 3, m = 0, v = 0;
  for (int t = 1; t <= 3; ++t) {
    const double g = 2 * (w - 1);
    m = 0.9 * m + 0.1 * g;
    v = 0.999 * v + 0.001 * g * g;
    w = w * (1 - 0.5 * 0.1) -
        0.5 * m / (1 - std::pow(0.9, t)) / (std::sqrt(v / (1 - std::pow(0.999, t))) + 1e-8);
  }
  EXPECT_NEAR(scalar(run(3), "w"), w, 1e-4);
}

TEST_F(Step, AnOverflowOnOneRankMakesEveryRankSkipTheStep) {
  mlir::Value w = weight("w", {2}, {1, 1});
  w.setType(ir::tensorType(b.context(), DType::F16, {2}));
  // Scaled by 2^16, the first gradient is 2^6 and the second is past f16's range.
  setLabels({1 - 1.0 / 1024, -2});
  attach(w);
  splitSize(2);
  const ir::NamedTensors skipped = run(2);
  EXPECT_THAT(skipped.at("master/w").reals(), ElementsAre(1, 1));
  EXPECT_EQ(scalar(skipped, concat("counter/", training::kUpdates)), 0);
  EXPECT_EQ(scalar(skipped, concat("counter/", training::kScaleShift)), -2);
  EXPECT_THAT(run(3).at("master/w").reals(), ElementsAre(1 - 1.0 / 2048, -0.5));
}

// With a row for each rank, the ranks' gradients are 256, 1 and 2, and bf16 has no 259.
class SumBetweenRanks : public Step {
 protected:
  void attachRows(const std::function<mlir::Value(mlir::Value)>& viewOf, int64_t width) {
    const int64_t microbatches = job.microbatches;
    std::vector<double> rows, labels;
    for (int64_t turn = 0; turn < microbatches; ++turn) {
      rows.insert(rows.end(), {1, 0, 1, 0, 1, 0});
      labels.insert(labels.end(), {-384, -1.5, -3});
    }
    setLabels(labels);
    w = weight("w", {width}, std::vector(width, 0.0));
    attach(b.dot("ij,j->i", input({3 * microbatches, 2}, rows), viewOf(w)));
    passes::runPasses(graph.module, passes::normalizePasses({.dtype = DType::BF16}));
    splitSize(3, 3);
  }

  mlir::Value w;
};

TEST_F(SumBetweenRanks, IsF32UnderEveryZeroStage) {
  attachRows(std::identity(), 2);
  for (const int zero : {0, 1, 2, 3}) {
    job.zero = zero;
    if (zero == 1) ir::setOptimizerLayout(w.getDefiningOp(), {{{0}}});
    if (zero == 3) ir::setHeldLayout(w.getDefiningOp(), {{{0}}});
    EXPECT_NEAR(scalar(run(), training::kGradientNorm), 259, 1e-3) << zero;
  }
}

TEST_F(SumBetweenRanks, IsF32InEachMicrobatch) {
  job.microbatches = 2;
  job.zero = 2;
  attachRows(std::identity(), 2);
  ir::setOptimizerLayout(w.getDefiningOp(), {{{0}}});
  EXPECT_NEAR(scalar(run(), training::kGradientNorm), 259, 1e-3);
}

TEST_F(SumBetweenRanks, IsF32ForWhatIsMadeOfAWeight) {
  attachRows([&](mlir::Value table) { return b.slice(table, 0, 1, 2); }, 5);
  EXPECT_NEAR(scalar(run(), training::kGradientNorm), 259, 1e-3);
}

// As position embeddings are, if their positions are an input.
TEST_F(Step, TheGradientOfWhatAllRowsShareIsSummedInF32) {
  setLabels({-384, -1.5, -1.5});
  const mlir::Value shared = b.elementwise(
      Function::Mul, {given(b.input("one", {}, DType::F32), {1}), weight("w", {}, {0})});
  const mlir::Value rows = b.elementwise(Function::Add, {input({3}, {0, 0, 0}), shared});
  attach(b.dot("ij,j->i", b.broadcast(b.reshape(rows, {3, 1}), {3, 2}),
               b.constant(Tensor::ofReals(DType::F32, {2}, {1, 0}))));
  passes::runPasses(graph.module, passes::normalizePasses({.dtype = DType::BF16}));
  splitSize(3, 3);
  // 256 + 1 + 1, where bf16 would stay at 256.
  EXPECT_NEAR(scalar(run(), training::kGradientNorm), 258, 1e-3);
  const auto isNarrow = [](ir::AllReduceOp op) { return ir::dtypeOf(op) == DType::BF16; };
  EXPECT_TRUE(llvm::none_of(ir::bodyOf(*step).getOps<ir::AllReduceOp>(), isNarrow));
}

TEST_F(Step, AFrozenWeightHasNoGradientAndNoState) {
  job = {.optimizer = Optimizer::AdamW, .frozen = {"fro*"}};
  setLabels({0, 0});
  attach(b.elementwise(Function::Mul, {weight("frozen", {2}, {1, 2}), weight("w", {2}, {1, 1})}));
  EXPECT_THAT(run().at("frozen").reals(), ElementsAre(1, 2));
  std::vector<std::string> roles;
  for (ir::ParameterOp op : ir::bodyOf(*step).getOps<ir::ParameterOp>()) {
    if (op.getLabel() == "frozen") roles.emplace_back(nameOf(op.getRole()));
  }
  EXPECT_THAT(roles, ElementsAre("frozen"));
}

TEST_F(Step, PaddingRowsChangeNeitherTheLossNorTheGradient) {
  setLabels({1, 50});
  attach(b.elementwise(Function::Mul, {input({2}, {1, 7}), weight("w", {}, {3})}));
  state[training::kRealRows] = Tensor::ofIntegers(DType::Bool, {2}, {1, 0});
  const ir::NamedTensors results = run();
  EXPECT_EQ(scalar(results, training::kLoss), 4);
  EXPECT_EQ(scalar(results, "w"), 3 - 0.5 * 4);
}

TEST_F(Step, RefusesMicrobatchesOfRowsThatAffectEachOther) {
  job.microbatches = 2;
  const mlir::Value x =
      b.elementwise(Function::Mul, {input({4}, {1, 2, 3, 4}), weight("w", {}, {3})});
  EXPECT_THAT([&] { attach(ir::Builder::name(b.softmax(x, {0}), "across_rows")); },
              ::testing::ThrowsMessage<Error>(HasSubstr("across_rows")));
}

// Each element of the weight meets one element of the activations, so its change shows the mask.
class Dropout : public Step {
 protected:
  static constexpr int64_t kRows = 8, kWidth = 50;

  void attachDropped() {
    std::vector<double> identity(kRows * kRows);
    for (int64_t row = 0; row < kRows; ++row) identity[row * kRows + row] = 1;
    const mlir::Value y = b.matmul(input({kRows, kRows}, identity),
                                   weight("w", {kRows, kWidth}, std::vector(kRows * kWidth, 1.0)));
    setLabels(std::vector(kRows * kWidth, 0.0));
    attach(b.elementwise(Function::Tanh, {b.dropout(y, 0.25)}));
    passes::runPasses(graph.module, passes::normalizePasses({}));
  }
  std::vector<bool> dropped() {
    std::vector<bool> flags;
    for (double w : run().at("w").reals()) flags.push_back(w == 1);
    return flags;
  }
};

TEST_F(Dropout, DrawsOneMaskInAnyLayoutAndAnotherForEachKey) {
  attachDropped();
  const std::vector<bool> alone = dropped();
  EXPECT_NEAR(std::ranges::count(alone, true), 100, 30);
  EXPECT_FALSE(std::equal(alone.begin(), alone.begin() + 100, alone.begin() + 100));
  // The first and the third of four shards start at these columns.
  EXPECT_FALSE(std::equal(alone.begin(), alone.begin() + 25, alone.begin() + 25));
  job.recompute = Recompute::Selective;
  splitSize(kWidth, 4);
  EXPECT_EQ(dropped(), alone);
  set(training::kRandomKey, 12);
  EXPECT_NE(dropped(), alone);
  set(training::kDrops, 0);
  EXPECT_EQ(std::ranges::count(dropped(), true), 0);
}

TEST_F(Dropout, DrawsTheSameMaskInMicrobatches) {
  attachDropped();
  const std::vector<bool> atOnce = dropped();
  job.microbatches = 4;
  passes::shrinkToMicrobatch(graph.module, 4);
  EXPECT_EQ(dropped(), atOnce);
}

TEST_F(Dropout, DrawsTheSameMaskInMicrobatchesOfOneRow) {
  attachDropped();
  const std::vector<bool> atOnce = dropped();
  job.microbatches = kRows;
  passes::shrinkToMicrobatch(graph.module, kRows);
  EXPECT_EQ(dropped(), atOnce);
}

TEST_F(Dropout, DropsFromConstantsToo) {
  setLabels(std::vector(kWidth, 0.0));
  const mlir::Value ones =
      b.constant(Tensor::ofReals(DType::F32, {kWidth}, std::vector(kWidth, 1.0)));
  attach(b.elementwise(Function::Mul,
                       {b.dropout(ones, 0.5), weight("w", {kWidth}, std::vector(kWidth, 1.0))}));
  passes::runPasses(graph.module, passes::normalizePasses({}));
  EXPECT_NEAR(std::ranges::count(dropped(), true), 25, 12);
}

TEST_F(Dropout, ScalesWhatItKeeps) {
  attachDropped();
  const double share =
      1 - static_cast<double>(std::ranges::count(dropped(), true)) / (kRows * kWidth);
  EXPECT_NEAR(scalar(run(), training::kLoss), share * std::pow(std::tanh(4.0 / 3), 2), 1e-5);
}

// Two heads attend within each row.
class AttentionDropout : public Step {
 public:
  enum class Form { Fused, TakenApart, WrittenOut, Recognized };

 protected:
  static constexpr int64_t kRows = 4, kLength = 6, kWidth = 3;

  void attachAttention(Form form) {
    const auto wave = [](int64_t count, double rate) {
      std::vector<double> values(count);
      for (auto [at, value] : llvm::enumerate(values))
        value = std::sin(rate * static_cast<double>(at));
      return values;
    };
    const mlir::Value x = input({kRows, kLength, 2, kWidth}, wave(kRows * kLength * 2 * kWidth, 1));
    const auto project = [&](const std::string& name, double rate) {
      return b.dot("bihd,de->bihe", x, weight(name, {kWidth, kWidth}, wave(kWidth * kWidth, rate)));
    };
    const mlir::Value query = project("q", 2), key = project("k", 3), value = project("v", 5);
    setLabels(wave(kRows * kLength * 2 * kWidth, 7));
    b.setScope("attention");
    if (form == Form::Fused || form == Form::TakenApart) {
      attach(b.attention({.equation = "bihd,bjhd,bjhe->bihe", .queries = "i", .dropout = 0.25},
                         {query, key, value}));
    } else {
      const mlir::Value weights = b.softmax(b.dot("bihd,bjhd->bhij", query, key), {3});
      attach(b.dot("bhij,bjhe->bihe", b.dropout(weights, 0.25), value));
    }
    const bool fuses = form == Form::Fused || form == Form::Recognized;
    passes::runPasses(graph.module, passes::normalizePasses({.fusedAttention = fuses}));
    EXPECT_EQ(countOps(graph.module, "attention"), fuses ? 1 : 0);
  }

  // Each weight after a step.
  ir::NamedTensors trained() {
    const ir::NamedTensors all = run();
    return {{"q", all.at("q")}, {"k", all.at("k")}, {"v", all.at("v")}};
  }
};

// For a graph beside the test's own.
struct OtherAttention : AttentionDropout {
  void TestBody() override {}
  ir::NamedTensors trainedAs(Form form) {
    SetUp();
    attachAttention(form);
    return trained();
  }
};

TEST_F(AttentionDropout, DrawsTheMaskOfTheOpsThatItStandsFor) {
  attachAttention(Form::WrittenOut);
  const ir::NamedTensors writtenOut = trained();
  for (const Form form : {Form::Fused, Form::TakenApart, Form::Recognized}) {
    EXPECT_TRUE(areClose(OtherAttention().trainedAs(form), writtenOut, 1e-5))
        << static_cast<int>(form);
  }
}

TEST_F(AttentionDropout, DrawsOneMaskInAnyLayoutAndNoneWhenEvaluating) {
  attachAttention(Form::Fused);
  const ir::NamedTensors alone = trained();
  job.microbatches = 2;
  passes::shrinkToMicrobatch(graph.module, 2);
  job.recompute = Recompute::Selective;
  splitSize(2);
  EXPECT_TRUE(areClose(trained(), alone, 1e-5));
  set(training::kRandomKey, 12);
  EXPECT_FALSE(areClose(trained(), alone, 1e-5));
  set(training::kDrops, 0);
  const ir::NamedTensors whole = trained();
  set(training::kRandomKey, 13);
  EXPECT_TRUE(areClose(trained(), whole, 1e-5));
}

}  // namespace
}  // namespace partita::testing
