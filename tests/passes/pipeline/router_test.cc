// The balancing loss and the load: against plain loops, and then alike in every layout.

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "ir/builder/experts.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/routers.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "tests/backend/compiled.h"
#include "tests/passes/pipeline/support.h"
#include "tests/support/gradients.h"

namespace partita::testing {
namespace {

using ir::Function;
using ir::RouterScores;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int64_t kRows = 6, kSeq = 4, kWidth = 5, kHidden = 3, kClasses = 7;
constexpr int64_t kLayers = 3, kExperts = 5, kSlots = 2;
constexpr double kWeight = 0.7;

// Layers of experts, whose routers choose by their logits and by their probabilities in turn. Its
// first output is the model's, and the others are the routers' logits.
class Network {
 public:
  explicit Network(std::mt19937& random) : random_(random) {
    state["x"] = randomTensor(DType::F32, {kRows, kSeq, kWidth}, random);
    ir::Tensor& mask = state[training::kAttentionMask] =
        ir::Tensor::ofIntegers(DType::I64, {kRows, kSeq}, std::vector<int64_t>(kRows * kSeq, 1));
    ir::Tensor& labels = state[training::kLabels] =
        randomTensor(DType::I64, {kRows, kSeq}, random, kClasses);
    for (const int64_t at : {2, 3, 11, 15}) mask.setInteger(at, 0);
    for (const int64_t at : {0, 2, 3, 5, 6, 7, 11, 15}) labels.setInteger(at, -100);

    const mlir::Value isKept =
        b.reshape(b.cast(b.input(training::kAttentionMask, {kRows, kSeq}, DType::I64), DType::F32),
                  {kRows, kSeq, 1});
    mlir::Value h =
        b.elementwise(Function::Mul, {b.input("x", {kRows, kSeq, kWidth}, DType::F32), isKept});
    std::vector<mlir::Value> logits;
    for (int64_t layer = 0; layer < kLayers; ++layer) h = addLayer(h, layer, logits);
    b.setScope("head");
    b.output("y", b.matmul(h, weight("head", {kWidth, kClasses})), DType::F32);
    for (auto [layer, value] : llvm::enumerate(logits)) {
      b.output(concat("logits", layer), value, DType::F32);
    }
  }

  // The last rows become padding.
  void keepRows(int64_t count) {
    std::vector<int64_t> flags(kRows);
    std::fill_n(flags.begin(), count, 1);
    state[training::kRealRows] = ir::Tensor::ofIntegers(DType::Bool, {kRows}, flags);
    for (int64_t at = count * kSeq; at < kRows * kSeq; ++at) {
      state[training::kLabels].setInteger(at, training::kIgnoredLabel);
    }
    realRows = count;
  }

  OwnedGraph prepared(const TrainingJob& job, DType type = DType::F32) const {
    OwnedGraph copy = graph.owner.get().clone();
    passes::attachLoss(*copy, job);
    passes::runPasses(*copy, passes::normalizePasses({.dtype = type}));
    passes::shrinkToMicrobatch(*copy, job.microbatches);
    return copy;
  }
  ir::NamedTensors step(const TrainingJob& job) const { return train(*prepared(job), job, state); }

  Graph graph;
  ir::NamedTensors state;
  int64_t realRows = kRows;

 private:
  mlir::Value weight(const std::string& name, const Shape& shape) {
    ir::Tensor& values = state[name] = randomTensor(DType::F32, shape, random_);
    for (int64_t at = 0; at < values.size(); ++at) values.setReal(at, values.real(at) / 3);
    return b.parameter({name, shape});
  }

  mlir::Value addLayer(mlir::Value h, int64_t layer, std::vector<mlir::Value>& allLogits) {
    b.setScope(concat("layer", layer));
    const mlir::Value logits = b.matmul(h, weight(concat("router", layer), {kWidth, kExperts}));
    allLogits.push_back(logits);
    const mlir::Value weights = b.softmax(logits, {-1});
    const bool byLogits = layer % 2 == 0;
    const mlir::Value choices = ir::topK(b, byLogits ? logits : weights, kSlots);
    ir::markRouter(choices, byLogits ? RouterScores::Logits : RouterScores::Probabilities);
    const mlir::Value up = weight(concat("up", layer), {kExperts, kHidden, kWidth});
    const mlir::Value rows =
        b.elementwise(Function::Tanh, {ir::groupedDot(b, "bsd,efd,bsk->ebsf", h, up, choices)});
    const mlir::Value scale = ir::dispatch(b, "bse,bsk->ebs", weights, choices, kExperts);
    const ir::Term scaled =
        b.apply(Function::Mul, {ir::Builder::plain(rows), ir::Builder::plain(scale)});
    const mlir::Value down = weight(concat("down", layer), {kExperts, kWidth, kHidden});
    return b.elementwise(Function::Add,
                         {h, ir::groupedDot(b, "ebsf,edf,bsk->bsd", scaled.value, down, choices)});
  }

  ir::Builder& b = graph.builder;
  std::mt19937& random_;
};

// Of the real tokens of some rows: how often each expert is chosen, and its summed probability.
struct Tally {
  std::array<double, kExperts> chosen{}, probability{};
  double tokens = 0;

  void add(const Network& network, const ir::Tensor& logits, int64_t first, int64_t end) {
    for (int64_t token = first * kSeq; token < end * kSeq; ++token) {
      if (network.state.at(training::kAttentionMask).integer(token) == 0) continue;
      const auto power = [&](int64_t e) { return std::exp(logits.real(token * kExperts + e)); };
      double sum = 0;
      for (int64_t e = 0; e < kExperts; ++e) sum += power(e);
      for (int64_t e = 0; e < kExperts; ++e) {
        const auto isBetter = [&](int64_t other) { return power(other) > power(e); };
        chosen[e] += llvm::count_if(llvm::seq(kExperts), isBetter) < kSlots ? 1 : 0;
        probability[e] += power(e) / sum;
      }
      ++tokens;
    }
  }
};

// transformers' load_balancing_loss_func of each microbatch, weighted by its real rows.
double balancingLoss(const Network& network, int64_t microbatches) {
  const ir::NamedTensors outputs = ir::interpret(network.graph.module, network.state);
  const int64_t rows = kRows / microbatches;
  double total = 0;
  for (int64_t first = 0; first < network.realRows; first += rows) {
    const int64_t end = std::min(first + rows, network.realRows);
    Tally all;
    for (int64_t layer = 0; layer < kLayers; ++layer) {
      all.add(network, outputs.at(concat("logits", layer)), first, end);
    }
    for (int64_t e = 0; e < kExperts; ++e) {
      total += kExperts * all.chosen[e] / all.tokens * all.probability[e] / all.tokens *
               static_cast<double>(end - first) / static_cast<double>(network.realRows);
    }
  }
  return total;
}

double worstLoad(const Network& network) {
  const ir::NamedTensors outputs = ir::interpret(network.graph.module, network.state);
  double worst = 0;
  for (int64_t layer = 0; layer < kLayers; ++layer) {
    Tally own;
    own.add(network, outputs.at(concat("logits", layer)), 0, network.realRows);
    worst = std::max(worst, std::ranges::max(own.chosen) / (own.tokens * kSlots / kExperts));
  }
  return worst;
}

TrainingJob jobWith(double weight, int64_t microbatches = 1, Loss loss = Loss::CausalLm) {
  return {.loss = loss,
          .optimizer = Optimizer::None,
          .microbatches = microbatches,
          .routerLoss = weight};
}

double scalar(const ir::NamedTensors& results, const std::string& name) {
  return results.at(name).real(0);
}

class Routers : public ::testing::Test {
 protected:
  std::mt19937 random = seeded(1);
  Network network{random};
};

TEST_F(Routers, TheLossAndTheLoadLeaveOutMaskedTokensAndPaddingRows) {
  for (const int64_t realRows : {6, 3}) {
    network.keepRows(realRows);
    for (const Loss loss : {Loss::CausalLm, Loss::CrossEntropy, Loss::Mse}) {
      const ir::Tensor classes = network.state[training::kLabels];
      if (loss == Loss::Mse) {
        network.state[training::kLabels] =
            randomTensor(DType::F32, {kRows, kSeq, kClasses}, random);
      }
      const ir::NamedTensors plain = network.step(jobWith(0, 1, loss));
      EXPECT_NEAR(scalar(plain, training::kExpertLoad), worstLoad(network), 1e-5);
      for (const int64_t microbatches : {1, 3, 6}) {
        SCOPED_TRACE(concat(realRows, " rows in ", microbatches, ", ", nameOf(loss)));
        const ir::NamedTensors results = network.step(jobWith(kWeight, microbatches, loss));
        EXPECT_NEAR(scalar(results, training::kLoss) - scalar(plain, training::kLoss),
                    kWeight * balancingLoss(network, microbatches), 1e-5);
        EXPECT_NEAR(scalar(results, training::kExpertLoad), worstLoad(network), 1e-5);
      }
      network.state[training::kLabels] = classes;
    }
  }
}

TEST_F(Routers, TheLossHasTheGradientOfItsFiniteDifferences) {
  constexpr double kStep = 1.0 / 1024;
  constexpr int64_t kMicrobatches = 2;
  network.keepRows(5);
  const ir::NamedTensors with = network.step(jobWith(kWeight, kMicrobatches));
  const ir::NamedTensors without = network.step(jobWith(0, kMicrobatches));
  double largest = 0;
  for (const std::string name : {"router0", "router1", "router2", "down0"}) {
    ir::Tensor& values = network.state.at(name);
    for (int64_t at = 0; at < values.size(); at += 1 + values.size() / 4) {
      const double kept = values.real(at);
      const auto lossAt = [&](double value) {
        values.setReal(at, value);
        return kWeight * balancingLoss(network, kMicrobatches);
      };
      const double slope = (lossAt(kept + kStep) - lossAt(kept - kStep)) / (2 * kStep);
      values.setReal(at, kept);
      const std::string gradient = training::kGradientPrefix + name;
      EXPECT_NEAR(with.at(gradient).real(at) - without.at(gradient).real(at), slope, 1e-4) << name;
      largest = std::max(largest, std::abs(slope));
    }
  }
  EXPECT_GT(largest, 0.01);
}

TEST_F(Routers, TheLossIsScaledWithTheRestInF16) {
  const TrainingJob job = jobWith(20, 2);
  const ir::NamedTensors half = train(*network.prepared(job, DType::F16), job, network.state);
  const ir::NamedTensors single = network.step(job);
  for (const char* name : {training::kLoss, training::kGradientNorm, "gradient/router2"}) {
    EXPECT_TRUE(areClose(half, {{name, single.at(name)}}, 0.02));
  }
}

TEST_F(Routers, AllFiguresDependOnNothingInTheLayoutButTheMicrobatches) {
  network.keepRows(5);
  addSettings(network.state, 0.1, 0.5);
  for (int round = 0; round < 12; ++round) {
    std::mt19937 layouts = huntingSeed(round);
    TrainingJob job = jobWith(kWeight, Shape{1, 2, 3, 6}[round % 4]);
    job.optimizer = Optimizer::AdamW;
    const ir::NamedTensors expected = network.step(job);
    const OwnedGraph graph = network.prepared(job);
    job.zero = round / 3;
    job.recompute = static_cast<Recompute>(round % 3);
    assignRandomStrategies(*graph, 1 + round % 6, layouts);
    if (round % 5 != 0) {
      assignRandomChunks(*graph, drawPipeline(job.microbatches, true, layouts), layouts);
    }
    EXPECT_TRUE(areClose(train(*graph, job, network.state), expected)) << "round " << round;
  }
}

TEST_F(Routers, AWeightOfZeroAddsNoSoftmax) {
  const auto softmaxesWith = [&](double weight) {
    const OwnedGraph graph = network.prepared(jobWith(weight));
    passes::buildTrainingStep(*graph, jobWith(weight));
    return countOps(*graph, "softmax");
  };
  EXPECT_EQ(softmaxesWith(0), kLayers);
  EXPECT_EQ(softmaxesWith(kWeight), kLayers + 2);
}

TEST_F(Routers, TheModelsOwnWeightHoldsUnlessTheJobHasOne) {
  for (ir::Router router : ir::routersOf(network.graph.module)) {
    ir::markRouter(router.op, router.scores, kWeight);
  }
  TrainingJob job = jobWith(0);
  const double plain = scalar(network.step(job), training::kLoss);
  job.routerLoss.reset();
  EXPECT_NEAR(scalar(network.step(job), training::kLoss) - plain,
              kWeight * balancingLoss(network, 1), 1e-5);
}

TEST_F(Routers, TheLossIsRefusedWithoutRoutersThatTakeASoftmax) {
  const auto prepare = [&] { network.prepared(jobWith(kWeight)); };
  std::vector<ir::Router> routers = ir::routersOf(network.graph.module);
  ir::markRouter(routers[1].op, RouterScores::Other);
  EXPECT_THAT(prepare, ThrowsMessage<Error>(HasSubstr("layer1/top_k does not")));
  for (const ir::Router& router : routers) router.op->removeAttr(ir::kRouterAttr);
  EXPECT_THAT(prepare, ThrowsMessage<Error>(HasSubstr("no routers")));
  EXPECT_FALSE(network.step(jobWith(0)).contains(training::kExpertLoad));
}

TEST_F(Routers, AnExpertWithNoTokenOnlyDecaysAndAChoosingBiasStays) {
  ir::TopKOp router = ir::routersOf(network.graph.module).front().op;
  const mlir::Value bias = network.graph.builder.parameter({"bias", {kExperts}});
  bias.getDefiningOp()->moveBefore(router);
  network.state["bias"] = ir::Tensor::ofReals(DType::F32, {kExperts}, {-100, 1, 1, 1, 1});
  const ir::Term scores = ir::termsOf(router).front();
  ir::TermBuilder before(router.getOperation());
  router->setOperand(0, before.apply(Function::Add, {scores, {bias, {2}}}).value);
  addSettings(network.state, 0.5);
  const TrainingJob job{.loss = Loss::CausalLm};
  const OwnedGraph graph = network.prepared(job);
  passes::buildTrainingStep(*graph, job);
  for (ir::InputOp op : ir::bodyOf(*graph).getOps<ir::InputOp>()) {
    if (!op.getLabel().starts_with(training::kDecayPrefix)) continue;
    network.state[ir::nameOf(op)] = ir::Tensor::ofReals(DType::F32, {}, {0.25});
  }
  const ir::NamedTensors results = ir::interpret(*graph, network.state);
  EXPECT_FALSE(results.contains("bias"));
  const ir::Tensor &old = network.state.at("up0"), &next = results.at("up0");
  for (int64_t at = 0; at < old.size(); ++at) {
    const bool hasMoved = std::abs(next.real(at) - old.real(at) * (1 - 0.5 * 0.25)) > 1e-7;
    EXPECT_EQ(hasMoved, at >= kHidden * kWidth) << at;
  }
}

TEST_F(Routers, RecomputationRemakesRowsAndNeverChoices) {
  // Each layer has two products, and two more for the gradient of each.
  for (const auto& [recompute, products] :
       {std::pair(Recompute::None, 6), {Recompute::Selective, 7}, {Recompute::Full, 7}}) {
    TrainingJob job = jobWith(kWeight);
    job.recompute = recompute;
    const OwnedGraph graph = network.prepared(job);
    for (mlir::Operation& op : ir::bodyOf(*graph)) ir::setBlock(&op, 0);
    passes::buildTrainingStep(*graph, job);
    EXPECT_EQ(countOps(*graph, "top_k"), kLayers);
    // With everything in one block, what a later layer reads is made again too.
    const int64_t more = recompute == Recompute::Full ? kLayers : 0;
    EXPECT_EQ(countOps(*graph, "grouped_dot"), products * kLayers + more);
  }
}

TEST_F(Routers, ZeroBubblePutsOffTheExpertsWeightGradients) {
  const TrainingJob job = jobWith(kWeight, 2);
  const OwnedGraph graph = network.prepared(job);
  ir::setPipeline(*graph, {2, 1, 2, ScheduleKind::ZeroBubble});
  for (ir::FactorOp op : ir::bodyOf(*graph).getOps<ir::FactorOp>()) ir::setChunk(op, 1);
  passes::buildTrainingStep(*graph, job);
  const auto pieces = ir::findPieces(*graph);
  int putOff = 0;
  for (ir::GroupedDotOp op : ir::bodyOf(*graph).getOps<ir::GroupedDotOp>()) {
    EXPECT_EQ(pieces.lookup(op).kind == ir::Piece::Kind::Weights, op.getGivesWeights());
    putOff += op.getGivesWeights() ? 1 : 0;
  }
  EXPECT_EQ(putOff, 2 * kLayers);
}

class CompiledRouters : public OnTarget {};
INSTANTIATE_TEST_SUITE_P(Both, CompiledRouters, OnTarget::both(), OnTarget::name);

TEST_P(CompiledRouters, InAPipelineGiveOneDevicesLossLoadAndGradients) {
  std::mt19937 random = huntingSeed(static_cast<int>(GetParam()));
  Network network(random);
  network.keepRows(5);
  TrainingJob job = jobWith(kWeight, 3);
  const ir::NamedTensors expected = network.step(job);
  const TemporaryFolder weights;
  const ir::NamedTensors inputs = storeWeights(network.graph, network.state, weights);
  const OwnedGraph graph = network.prepared(job);
  job.recompute = Recompute::Selective;
  assignRandomStrategies(*graph, 2, random);
  assignRandomChunks(*graph, {2, 2, 3, ScheduleKind::ZeroBubble}, random);
  backend::Options compiling = options();
  compiling.training = passes::buildTrainingStep(*graph, job);
  const ir::NamedTensors results = Compiled(*graph, compiling).run(inputs);
  EXPECT_TRUE(areCloseGradients(results, expected));
  EXPECT_NEAR(scalar(results, training::kExpertLoad), worstLoad(network), 1e-5);
}

}  // namespace
}  // namespace partita::testing
