// Compiled rings against the interpreter, which runs the same graph on one device.

#include <cfloat>

#include "gmock/gmock.h"

#include "ir/dialect/annotations.h"
#include "passes/autodiff/train.h"
#include "tests/backend/random_model.h"
#include "tests/support/gradients.h"

namespace partita::testing {
namespace {

using backend::Launch, backend::Target;
using Kind = backend::Work::Kind;

enum class Mask {
  None,
  Padding,  // It hides the first keys, so that causal rows see none.
  Bias,     // A float for each query and key. The lowest one swamps every third row.
};

struct Form {
  Axes ring, heads;
  int64_t queries = 0, keys = queries;
  bool isCausal = true;
  int64_t window = 0;
  Mask mask = Mask::None;
  double softCap = 0;
  bool hasSinks = false;  // They need a mask.
  bool isPacked = false;  // So do documents.
  double dropout = 0;
  int64_t keyWidth = 8;
  bool gathersKeys = false;  // In place of a ring.
};

struct Rings : RandomModel {
  mlir::Value maskOf(const Form& form) {
    const bool isBias = form.mask == Mask::Bias;
    ir::Tensor mask = isBias ? randomTensor(DType::F32, {form.queries, form.keys}, random)
                             : ir::Tensor::zeros(DType::Bool, {2, form.keys});
    for (int64_t at = 0; at < mask.size(); ++at) {
      if (!isBias) mask.setInteger(at, at >= form.keys / 2 ? 1 : 0);
      if (isBias && at / form.keys % 3 == 1) mask.setReal(at, -FLT_MAX);
    }
    return b.constant(mask);
  }

  // The first sequence's are short, and the second's span ranks.
  mlir::Value documentsOf(int64_t length) {
    Shape numbers;
    for (const int64_t each : {3, 11}) {
      for (int64_t position = 0; position < length; ++position) numbers.push_back(position / each);
    }
    return b.constant(ir::Tensor::ofIntegers(DType::I32, {2, length}, numbers));
  }

  // Two sequences, with three heads of keys for six of queries.
  void attend(const Form& form, DType type = DType::F32) {
    std::vector<mlir::Value> operands = {input({2, form.queries, 3, 2, form.keyWidth}, type),
                                         input({2, form.keys, 3, form.keyWidth}, type),
                                         input({2, form.keys, 3, 16}, type)};
    if (form.mask != Mask::None) operands.push_back(maskOf(form));
    if (form.hasSinks) operands.push_back(input({3, 2}, type));
    if (form.isPacked) {
      operands.insert(operands.end(), {documentsOf(form.queries), documentsOf(form.keys)});
    }
    if (form.dropout > 0) {
      inputs[training::kRandomKey] = ir::Tensor::ofIntegers(DType::I64, {}, {12345});
      inputs[training::kDrops] = ir::Tensor::ofIntegers(DType::Bool, {}, {1});
    }
    const char* documents = form.isPacked ? ",bi,bj" : "";
    const char* sinks = form.hasSinks ? ",kg" : "";
    const char* mask = form.mask == Mask::None ? "" : form.mask == Mask::Bias ? ",ij" : ",bj";
    const mlir::Value result =
        b.attention({.equation = concat("bikgd,bjkd,bjke", mask, sinks, documents, "->bikge"),
                     .queries = "i",
                     .scale = 0.35,
                     .causal = form.isCausal,
                     .window = form.window,
                     .softCap = form.softCap,
                     .packed = form.isPacked,
                     .dropout = form.dropout},
                    operands);
    auto op = result.getDefiningOp<ir::AttentionOp>();
    const ir::FactorRule rule = op.factorRule();
    ir::Strategy& strategy = strategies.emplace_back(op, rule.sizes.size()).second;
    strategy[rule.result[1]] = form.ring;
    strategy[rule.result[2]] = form.heads;
    if (!form.gathersKeys) strategy = *rule.asRing(strategy);
    output(result);
  }

  backend::Options train(const Mesh& mesh, backend::Options options) {
    attachLossToAllOutputs(graph, inputs, random);
    ir::setMesh(graph.module, mesh);
    for (const auto& [op, strategy] : strategies) ir::setStrategy(op, strategy);
    options.training = passes::buildTrainingStep(graph.module, gradientJob());
    return options;
  }

  std::vector<std::pair<mlir::Operation*, ir::Strategy>> strategies;
};

class Ring : public ::testing::Test, public Rings {
 protected:
  // Each gradient is held to its own scale.
  void expectOneDevicesGradients(const Mesh& mesh, Target target, double tolerance) {
    const backend::Options training = train(mesh, {.target = target});
    ASSERT_EQ(countOps(graph.module, "attention_gradient"), strategies.size());
    EXPECT_TRUE(matchesInterpreter(graph.module, inputs, training, tolerance));
  }
};

class RingOnTarget : public Ring, public ::testing::WithParamInterface<Target> {};
INSTANTIATE_TEST_SUITE_P(Both, RingOnTarget, OnTarget::both(), OnTarget::name);

TEST_P(RingOnTarget, GivesOneDevicesGradients) {
  attend({.ring = {0, 1}, .queries = 17, .mask = Mask::Padding});
  attend({.ring = {1}, .heads = {0}, .queries = 10, .mask = Mask::Bias});
  attend({.ring = {1, 0}, .queries = 4, .keys = 5, .isCausal = false, .mask = Mask::Bias});
  attend({.ring = {0, 1}, .queries = 13, .window = 4});
  attend({.ring = {1}, .queries = 2});
  attend({.ring = {1},
          .heads = {0},
          .queries = 11,
          .mask = Mask::Padding,
          .softCap = 0.5,
          .hasSinks = true});
  expectOneDevicesGradients({{2, 3}}, GetParam(), 2e-4);
}

TEST_P(RingOnTarget, KeepsDocumentsApartAndDrawsOneDevicesMasks) {
  attend({.ring = {0, 1}, .queries = 17, .mask = Mask::Padding, .isPacked = true, .dropout = 0.25});
  attend({.ring = {1},
          .heads = {0},
          .queries = 14,
          .isCausal = false,
          .mask = Mask::Bias,
          .hasSinks = true,
          .isPacked = true,
          .dropout = 0.25});
  attend({.ring = {0, 1}, .queries = 13, .window = 4, .dropout = 0.5});
  attend({.ring = {1, 0},
          .queries = 17,
          .mask = Mask::Padding,
          .isPacked = true,
          .dropout = 0.25,
          .gathersKeys = true});
  expectOneDevicesGradients({{2, 3}}, GetParam(), 2e-4);
}

TEST_F(Ring, DoesBothOnTheTensorCores) {
  attend({.ring = {0},
          .queries = 32,
          .mask = Mask::Padding,
          .isPacked = true,
          .dropout = 0.25,
          .keyWidth = 16},
         DType::BF16);
  expectOneDevicesGradients({{2}}, Target::Cuda, 3e-2);
}

// The twin has a stand-in for cuDNN, with its faults, which takes only 16-bit types.
TEST_F(Ring, GivesThemInHalves) {
  attend({.ring = {0}, .queries = 32, .mask = Mask::Bias}, DType::BF16);
  attend({.ring = {0}, .queries = 32, .window = 20}, DType::BF16);
  attend({.ring = {0}, .queries = 32, .mask = Mask::Padding, .hasSinks = true}, DType::BF16);
  expectOneDevicesGradients({{2}}, Target::Cuda, 3e-2);
}

TEST_F(Ring, GivesItsResultAndItsLogSumExpToOtherOps) {
  attend({.ring = {0}, .queries = 7, .keys = 11});
  attend({.ring = {0}, .queries = 9, .mask = Mask::Padding});
  // The positions have two factors, and the mask has only the queries'.
  const mlir::Value folded =
      b.attention({.equation = "imd,jnd,jne,im->ime", .queries = "im", .causal = true},
                  {input({7, 3, 8}), input({7, 3, 8}), input({7, 3, 4}), input({7, 3})});
  output(folded);
  const ir::FactorRule rule = folded.getDefiningOp<ir::AttentionOp>().factorRule();
  ir::Strategy outermost(rule.sizes.size());
  outermost[rule.result[0]] = {0};
  strategies.emplace_back(folded.getDefiningOp(), rule.asRing(outermost).value());
  ir::setMesh(graph.module, {{5}});
  for (const auto& [op, strategy] : strategies) ir::setStrategy(op, strategy);
  // a: heads; b: queries; c: keys; d and e: widths.
  ir::TermBuilder::OpSpec spec{.result = {0, 1, 4},
                               .axes = ir::Factors{1},
                               .attributes = {b.attribute("scale", 0.5)},
                               .sideResults = {{DType::F32, {1, 0}}}};
  b.addFlag(spec, "causal", true);
  const std::vector<ir::Term> operands = {{input({3, 12, 8}), {0, 1, 3}},
                                          {input({3, 12, 8}), {0, 2, 3}},
                                          {input({3, 12, 4}), {0, 2, 4}}};
  mlir::Operation* op = b.create<ir::AttentionOp>(operands, spec).value.getDefiningOp();
  ir::setStrategy(op, {{}, {0}, {0}, {}, {}});
  output(times(op->getResult(1), input({12, 3})));
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, {}));
}

std::vector<Launch> launchesOfRing(int64_t members, bool overlaps = true) {
  Rings model;
  model.attend({.ring = {0}, .queries = 4 * members});
  const backend::Options options =
      model.train({{members}}, {.target = Target::Cuda, .overlap = overlaps});
  return Compiled(model.graph.module, options).summary().stages[0].launches;
}

bool attends(const Launch& launch) {
  return launch.work.kind == Kind::Attention || launch.work.kind == Kind::AttentionGradient;
}

TEST(RingStep, EveryExchangeStartsBeforeAnAttentionAndIsAwaitedAfterIt) {
  constexpr int64_t kMembers = 7;
  const std::vector<Launch> launches = launchesOfRing(kMembers);
  int64_t exchanges = 0;
  for (auto [at, wait] : llvm::enumerate(launches)) {
    if (!wait.isWait) continue;
    const auto start = launches.begin() + wait.waitsFor.front();
    if (start->collectives.front().kind != ReshardKind::Permute) continue;
    exchanges += start->turns;
    EXPECT_EQ(start->stream, backend::Stream::Urgent);
    EXPECT_TRUE(std::any_of(start, launches.begin() + at, attends)) << "the wait at " << at;
  }
  // Each pass trades on the way in and out. Between, the keys hop to all the other ranks; the
  // gradients' sums follow one round behind.
  EXPECT_EQ(exchanges, int64_t{2} * 2 + (kMembers - 1) + kMembers);
  for (const Launch& launch : launches) {
    for (const backend::StepCollective& some : launch.collectives)
      EXPECT_TRUE(some.kind != ReshardKind::Permute || launch.stream == backend::Stream::Urgent);
  }
}

TEST(RingStep, WithoutOverlapEachExchangeIsAwaitedAtOnce) {
  const std::vector<Launch> launches = launchesOfRing(4, /*overlaps=*/false);
  ASSERT_TRUE(llvm::any_of(launches, std::mem_fn(&Launch::isWait)));
  for (auto [at, launch] : llvm::enumerate(launches))
    EXPECT_TRUE(!launch.isWait || launch.waitsFor.front() + 1 == at);
}

TEST(RingStep, DoesNotGrowWithTheRing) {
  EXPECT_EQ(llvm::count_if(launchesOfRing(61), attends),
            llvm::count_if(launchesOfRing(5), attends));
}

// The step prices its busiest rank, so any imbalance would show as more than an equal share.
TEST(RingStep, TheBusiestRankHasAnEqualShareOfTheCausalScores) {
  constexpr double kMembers = 7, kLength = 4 * kMembers, kHeads = 2 * 6;
  std::map<Kind, double> scores;
  for (const Launch& launch : launchesOfRing(7)) {
    const backend::Work& work = launch.work;
    if (!attends(launch)) continue;
    scores[work.kind] +=
        work.visibleShare * static_cast<double>(launch.turns * work.batch * work.m * work.n);
  }
  for (const Kind kind : {Kind::Attention, Kind::AttentionGradient})
    EXPECT_DOUBLE_EQ(scores[kind], kHeads * kLength * kLength / 2 / kMembers);
}

}  // namespace
}  // namespace partita::testing
