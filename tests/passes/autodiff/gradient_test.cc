// Every gradient against finite differences, and under random strategies against one device.

#include "gmock/gmock.h"

#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/train.h"
#include "passes/partition/partition.h"
#include "tests/support/gradients.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {
namespace {

double meanLoss(mlir::ModuleOp graph, const ir::NamedTensors& inputs) {
  const std::vector<double> losses = ir::interpret(graph, inputs).begin()->second.reals();
  return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(losses.size());
}

ir::NamedTensors gradientsOf(mlir::ModuleOp graph, const ir::NamedTensors& inputs,
                             Recompute recompute = Recompute::None) {
  const mlir::OwningOpRef<mlir::ModuleOp> step = graph.clone();
  passes::buildTrainingStep(*step, gradientJob(recompute));
  passes::runPasses(*step, passes::partitionPasses());
  ir::NamedTensors given = inputs;
  given[training::kRandomKey] = ir::Tensor::ofIntegers(DType::I64, {}, {1});
  given[training::kDrops] = ir::Tensor::ofIntegers(DType::Bool, {}, {0});
  return ir::interpret(*step, given);
}

// Returns how many elements it could check: at a kink or a jump the two sides disagree.
int checkByDifferences(mlir::ModuleOp graph, ir::NamedTensors inputs, const std::string& name,
                       const ir::Tensor& gradient) {
  constexpr double kStep = 1.0 / 512;
  const double loss = meanLoss(graph, inputs);
  double largest = 1e-3;
  for (double slope : gradient.reals()) largest = std::max(largest, std::fabs(slope));
  const double tolerance = 0.01 * largest + 1e-4 * loss;
  ir::Tensor& x = inputs.at(name);
  int checked = 0;
  for (int64_t at = 0; at < x.size(); at += 1 + x.size() / 24) {
    const double kept = x.real(at);
    const auto slopeTowards = [&](double step) {
      x.setReal(at, kept + step);
      return (meanLoss(graph, inputs) - loss) / (x.real(at) - kept);
    };
    const double up = slopeTowards(kStep);
    const double down = slopeTowards(-kStep);
    x.setReal(at, kept);
    if (std::fabs(up - down) > 10 * tolerance) continue;
    EXPECT_NEAR(gradient.real(at), (up + down) / 2, tolerance) << name << "[" << at << "]";
    ++checked;
  }
  return checked;
}

bool isStepFunction(const std::string& name) {
  return llvm::any_of(std::array{"sign_", "floor_", "ceil_", "round_", "binade_"},
                      [&](const char* start) { return name.starts_with(start); });
}

// Calls `check` on each sample that has a gradient, once its loss is attached.
template <class Check>
void forEachDifferentiable(const Check& check) {
  std::mt19937 random(1);
  int count = 0;
  for (const OpSample& sample : opSamples()) {
    // A step of 1/512 is lost in 16 bits.
    if (sample.type != DType::F32 || sample.name.find("f16_from") != std::string::npos) continue;
    if (!sample.standsAlone) continue;
    Graph graph;
    ir::NamedTensors inputs = sample.build(graph.builder);
    if (isStepFunction(sample.name) || !attachLossToAllOutputs(graph, inputs, random)) continue;
    SCOPED_TRACE(sample.name);
    check(graph, inputs, random);
    ++count;
  }
  EXPECT_GT(count, 100);
}

TEST(Gradients, OfEveryOpMatchFiniteDifferences) {
  forEachDifferentiable([](Graph& graph, const ir::NamedTensors& inputs, std::mt19937&) {
    const ir::NamedTensors gradients = gradientsOf(graph.module, inputs);
    for (const auto& [name, tensor] : inputs) {
      if (!isFloat(tensor.type) || name == training::kLabels) continue;
      const ir::Tensor& gradient = gradients.at(training::kGradientPrefix + name);
      EXPECT_GT(checkByDifferences(graph.module, inputs, name, gradient), 0) << name;
    }
  });
}

TEST(Gradients, OfEveryOpAreTheSameUnderRandomStrategies) {
  forEachDifferentiable([](Graph& graph, const ir::NamedTensors& inputs, std::mt19937& random) {
    const ir::NamedTensors expected = gradientsOf(graph.module, inputs);
    for (const int64_t devices : {2, 4, 6}) {
      assignRandomStrategies(graph.module, devices, random);
      EXPECT_TRUE(areClose(gradientsOf(graph.module, inputs), expected)) << devices;
    }
  });
}

TEST(Gradients, OfRandomGraphsSurviveStrategiesAndRecomputation) {
  std::mt19937 random(2);
  for (int round = 0; round < 60; ++round) {
    SCOPED_TRACE(round);
    Graph graph;
    ir::NamedTensors inputs = buildRandomGraph(graph, random);
    if (!attachLossToAllOutputs(graph, inputs, random)) continue;
    const ir::NamedTensors expected = gradientsOf(graph.module, inputs);
    assignRandomStrategies(graph.module, 2 + round % 7, random);
    for (mlir::Operation& op : ir::bodyOf(graph.module)) ir::setBlock(&op, 0);
    EXPECT_TRUE(areCloseGradients(
        gradientsOf(graph.module, inputs, static_cast<Recompute>(round % 3)), expected));
  }
}

// The gradient of the sum of `function`'s result, through MSE against labels 1/2 below it.
std::vector<double> slopesOf(
    const std::vector<double>& at,
    const std::function<mlir::Value(ir::Builder&, mlir::Value)>& function) {
  Graph graph;
  const Shape shape = {std::ssize(at)};
  graph.builder.output("y", function(graph.builder, graph.builder.input("x", shape, DType::F32)),
                       DType::F32);
  ir::NamedTensors inputs = {{"x", ir::Tensor::ofReals(DType::F32, shape, at)}};
  ir::Tensor labels = ir::interpret(graph.module, inputs).at("y");
  for (int64_t i = 0; i < labels.size(); ++i)
    labels.setReal(i, labels.real(i) - 0.5 * labels.size());
  inputs[training::kLabels] = labels;
  passes::attachLoss(graph.module, {});
  return gradientsOf(graph.module, inputs).at("gradient/x").reals();
}

TEST(Gradients, AtKinksAndZerosArePyTorchs) {
  using ::testing::ElementsAre;
  const auto reduced = [](ir::Combiner combiner) {
    return [=](ir::Builder& b, mlir::Value x) { return b.reduce(combiner, x, {0}); };
  };
  const auto beside = [](ir::Function function, double other) {
    return [=](ir::Builder& b, mlir::Value x) {
      return b.elementwise(function, {x, b.scalar(other)});
    };
  };
  EXPECT_THAT(slopesOf({3, 1, 3}, reduced(ir::Combiner::Max)), ElementsAre(0.5, 0, 0.5));
  EXPECT_THAT(slopesOf({2, 0, 3}, reduced(ir::Combiner::Product)), ElementsAre(0, 6, 0));
  EXPECT_THAT(slopesOf({0, 0, 3}, reduced(ir::Combiner::Product)), ElementsAre(0, 0, 0));
  EXPECT_THAT(slopesOf({-1, 0}, beside(ir::Function::Max, 0)), ElementsAre(0, 0.5));
  EXPECT_THAT(slopesOf({0, 2}, beside(ir::Function::Pow, 0)), ElementsAre(0, 0));
  EXPECT_THAT(slopesOf({0, 2},
                       [](ir::Builder& b, mlir::Value x) {
                         const mlir::Value floor = b.elementwise(ir::Function::Floor, {x});
                         return b.elementwise(ir::Function::Add,
                                              {b.elementwise(ir::Function::Relu, {x}), floor});
                       }),
              ElementsAre(0, 1));
}

TEST(Gradients, SkipThePaddingRowOfAnEmbedding) {
  const auto embed = [](ir::Builder& b, mlir::Value table) {
    const mlir::Value ids = b.constant(ir::Tensor::ofIntegers(DType::I64, {4}, {0, 1, 1, 2}));
    const mlir::Value rows = b.take(table, ids, 0, false);
    rows.getDefiningOp<ir::GatherOp>().setPadding(2);
    return rows;
  };
  EXPECT_THAT(slopesOf({5, 6, 7}, embed), ::testing::ElementsAre(1, 2, 0));
}

}  // namespace
}  // namespace partita::testing
