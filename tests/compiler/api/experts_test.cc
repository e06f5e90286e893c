#include <numeric>

#include "base/tensors/tensor_file.h"
#include "partita/training.h"
#include "tests/compiler/api/support.h"
#include "tests/runtime/core/process.h"

namespace api_test {
namespace {

using partita::Function;
using partita::Model;
using partita::Routes;
using partita::Value;
using partita::viewOf;
using Scores = partita::RouterOptions::Scores;

constexpr int64_t kRows = 4, kSeq = 3, kTokens = kRows * kSeq;
constexpr int64_t kWidth = 6, kHidden = 5, kExperts = 5, kSlots = 2;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// A row times one of several matrices.
Doubles times(const Doubles& row, const Floats& matrices, int64_t which, int64_t columns) {
  Doubles product(columns);
  for (int64_t i = 0; i < std::ssize(row); ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      product[j] += row[i] * matrices[(which * std::ssize(row) + i) * columns + j];
    }
  }
  return product;
}

Sizes largestFirst(const Doubles& scores) {
  Sizes order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t expert) { return -scores[expert]; });
  order.resize(kSlots);
  return order;
}

class Experts : public testing::Test {
 protected:
  Doubles tokenAt(int64_t token) const {
    return {xs.begin() + token * kWidth, xs.begin() + (token + 1) * kWidth};
  }
  Doubles probabilitiesOf(int64_t token) const {
    Doubles powers = times(tokenAt(token), routers, 0, kExperts);
    for (double& power : powers) power = std::exp(power);
    const double sum = std::reduce(powers.begin(), powers.end());
    for (double& power : powers) power /= sum;
    return powers;
  }

  // What `gated()` gives.
  Doubles gatedByLoops() const {
    Doubles y(kTokens * kWidth);
    for (int64_t token = 0; token < kTokens; ++token) {
      const Doubles weights = probabilitiesOf(token);
      const Sizes chosen = largestFirst(weights);
      for (const int64_t expert : chosen) {
        const Doubles gated = times(tokenAt(token), gates, expert, kHidden);
        Doubles hidden = times(tokenAt(token), ups, expert, kHidden);
        for (int64_t at = 0; at < kHidden; ++at) hidden[at] *= gated[at] * sigmoid(gated[at]);
        const Doubles own = times(hidden, downs, expert, kWidth);
        const double share = weights[expert] / (weights[chosen[0]] + weights[chosen[1]]);
        for (int64_t at = 0; at < kWidth; ++at) y[token * kWidth + at] += share * own[at];
      }
    }
    return y;
  }
  Value gated() {
    const Value gate = model.parameter(viewOf("gate", {kExperts, kWidth, kHidden}, gates));
    return model.experts("gated", x, model.route("router", logits, kSlots),
                         {.gate = gate, .up = up, .down = down});
  }

  const Floats xs = draw(kTokens * kWidth, 1), routers = draw(kWidth * kExperts, 2);
  const Floats gates = draw(kExperts * kWidth * kHidden, 3), ups = draw(std::ssize(gates), 4);
  const Floats downs = draw(std::ssize(gates), 5);
  Model model;
  const Value x = model.input("x", {kRows, kSeq, kWidth});
  const Value logits =
      model.matmul("logits", x, model.parameter(viewOf("w", {kWidth, kExperts}, routers)));
  const Value up = model.parameter(viewOf("up", {kExperts, kWidth, kHidden}, ups));
  const Value down = model.parameter(viewOf("down", {kExperts, kHidden, kWidth}, downs));
  const partita::TemporaryFolder scratch;
};

TEST_F(Experts, AWholeLayerAndOneOfPartsEqualPlainLoops) {
  model.output("gated", gated());
  const Floats favours = draw(kExperts, 6), biases = draw(kExperts * kHidden, 7);
  const Routes routes =
      model.route("biased", logits, kSlots,
                  {.scores = Scores::Sigmoid,
                   .normalize = false,
                   .choiceBias = model.parameter(viewOf("favours", {kExperts}, favours))});
  const Value hidden =
      model.expertMatmul("first", model.dispatch("rows", x, routes), routes, up,
                         model.parameter(viewOf("biases", {kExperts, kHidden}, biases)));
  const Value each =
      model.expertMatmul("second", model.apply("sigmoid", Function::Sigmoid, hidden), routes, down);
  model.output("parts", model.combine("mix", each, routes));
  model.output("best", model.topK("best", logits, kSlots));

  Doubles parts(kTokens * kWidth);
  Sizes best;
  for (int64_t token = 0; token < kTokens; ++token) {
    const Doubles own = times(tokenAt(token), routers, 0, kExperts);
    for (const int64_t expert : largestFirst(own)) best.push_back(expert);
    Doubles favoured = own;
    for (int64_t at = 0; at < kExperts; ++at) favoured[at] = sigmoid(own[at]) + favours[at];
    for (const int64_t expert : largestFirst(favoured)) {
      Doubles row = times(tokenAt(token), ups, expert, kHidden);
      for (int64_t at = 0; at < kHidden; ++at) {
        row[at] = sigmoid(row[at] + biases[expert * kHidden + at]);
      }
      row = times(row, downs, expert, kWidth);
      for (int64_t at = 0; at < kWidth; ++at) {
        parts[token * kWidth + at] += sigmoid(own[expert]) * row[at];
      }
    }
  }

  const partita::Plan plan =
      valueOf(partita::plan(model, {.devices = 3, .cluster = "cpu", .expertParallel = 3}));
  const auto& weights = plan.parameters();
  EXPECT_EQ(std::ranges::find(weights, "down", &partita::ParameterPlan::name)->slices,
            (Sizes{3, 1, 1}));
  require(partita::compile(plan, scratch.path() / "out"));
  const auto outputs =
      valueOf(partita::run(scratch.path() / "out", {viewOf("x", {kRows, kSeq, kWidth}, xs)}));
  expectClose(named(outputs, "gated"), {kRows, kSeq, kWidth}, gatedByLoops());
  expectClose(named(outputs, "parts"), {kRows, kSeq, kWidth}, parts);
  EXPECT_THAT(named(outputs, "best").values<int64_t>(), testing::ElementsAreArray(best));
}

// The data is a row short, so the batch is padded.
TEST_F(Experts, TrainingLogsTheBalancingLossAndTheLoad) {
  constexpr int64_t kGiven = (kRows - 1) * kSeq;
  constexpr double kWeight = 0.5;
  model.output("y", gated());
  partita::PlanOptions options = {.devices = 2, .microbatches = 1, .expertParallel = 2};
  options.training = {.loss = partita::Loss::CrossEntropy, .routerLoss = kWeight};
  compileForCpu(model, scratch.path() / "out", options);

  const Doubles y = gatedByLoops();
  Doubles chosen(kExperts), probability(kExperts);
  double loss = 0;
  for (int64_t token = 0; token < kGiven; ++token) {
    const Doubles weights = probabilitiesOf(token);
    for (const int64_t expert : largestFirst(weights)) chosen[expert] += 1.0 / kGiven;
    for (int64_t at = 0; at < kExperts; ++at) probability[at] += weights[at] / kGiven;
    double sum = 0;
    for (int64_t at = 0; at < kWidth; ++at) sum += std::exp(y[token * kWidth + at]);
    loss += (std::log(sum) - y[token * kWidth]) / kGiven;
  }
  for (int64_t at = 0; at < kExperts; ++at)
    loss += kWeight * kExperts * chosen[at] * probability[at];

  const auto bytes = std::as_bytes(std::span(xs).first(kGiven * kWidth));
  partita::writeTensors(
      scratch.path() / "data.safetensors",
      {{"x", partita::DType::F32, {kRows - 1, kSeq, kWidth}, {bytes.begin(), bytes.end()}},
       {"labels", partita::DType::I64, {kRows - 1, kSeq}, std::vector<std::byte>(kGiven * 8)}});
  const partita::Outcome outcome =
      partita::Process(scratch.path(), {scratch.path() / "out/program", "train", "--data",
                                        "data.safetensors", "--steps", "1", "--log", "log.jsonl"})
          .wait();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out + outcome.err, testing::HasSubstr("expert load 1."));
  const std::string log = partita::readFile(scratch.path() / "log.jsonl");
  const auto logged = [&](const std::string& key) {
    return std::stod(log.substr(log.find(key) + key.size()));
  };
  EXPECT_NEAR(logged("\"loss\":"), loss, 1e-5);
  EXPECT_NEAR(logged("\"expert_load\":"), std::ranges::max(chosen) * kExperts / kSlots, 1e-5);
}

TEST_F(Experts, ATrainerReportsTheLoadOfStepsAlone) {
  model.output("y", gated());
  compileForCpu(model, scratch.path() / "out", {.training = partita::TrainingJob()});
  Doubles chosen(kExperts);
  for (int64_t token = 0; token < kTokens; ++token) {
    for (const int64_t expert : largestFirst(probabilitiesOf(token))) ++chosen[expert];
  }
  const auto column = [&](const char* name) {
    const auto bytes = std::as_bytes(std::span(xs));
    return partita::Tensor{
        name, partita::ElementType::F32, {kRows, kSeq, kWidth}, {bytes.begin(), bytes.end()}};
  };
  auto trainer = partita::Trainer::load(scratch.path() / "out");
  ASSERT_TRUE(trainer.ok());
  const partita::Batch batch = {column("x"), column("labels")};
  EXPECT_EQ(trainer->evaluate(batch)->expertLoad, std::nullopt);
  EXPECT_NEAR(trainer->step(batch)->expertLoad.value_or(0),
              std::ranges::max(chosen) * kExperts / (kTokens * kSlots), 1e-6);
}

// A model with 4 tokens, routed to 2 of 5 experts.
struct Routed : Model {
  Value tensor(const Sizes& shape) { return parameter("weight" + std::to_string(++count), shape); }

  int count = 0;
  Value logits = input("logits", {4, 5});
  Routes routes = route("router", logits, 2);
};

TEST(ExpertCalls, RefuseWrongShapesByName) {
  using Call = std::function<void(Routed&)>;
  const std::pair<Call, const char*> calls[] = {
      {[](Routed& m) { m.topK("k", m.logits, 6); }, "k: cannot choose 6 of 5"},
      {[](Routed& m) { m.route("r", m.logits, 0); }, "r: cannot choose 0"},
      {[](Routed& m) { m.route("r", m.logits, 1, {.choiceBias = m.tensor({4, 5})}); },
       "choiceBias must be [experts], not [4, 5]"},
      {[](Routed& m) { m.dispatch("d", m.tensor({3, 8}), m.routes); },
       "d: x must be [tokens..., width], with [4] before the last dimension, not [3, 8]"},
      {[](Routed& m) { m.dispatch("d", m.logits, {m.logits, m.logits}); }, "integer choices"},
      {[](Routed& m) { m.dispatch("d", m.logits, {m.routes.choices, m.tensor({4, 3})}); },
       "among 5 experts, but weigh 3"},
      {[](Routed& m) { m.dispatch("d", m.logits, {}); }, "an empty Value"},
      {[](Routed& m) { m.combine("c", m.logits, m.routes); }, "c: the rows must be"},
      {[](Routed& m) { m.expertMatmul("p", m.logits, m.routes, m.tensor({4, 5, 2})); },
       "p: the weights must be [experts, width, n], with [5, 5]"},
      {[](Routed& m) { m.expertMatmul("p", m.logits, m.routes, m.tensor({5, 5, 2}), m.logits); },
       "the bias must be [5, 2]"},
      {[](Routed& m) {
         m.experts("e", m.logits, m.routes,
                   {.up = m.tensor({5, 5, 2}), .down = m.tensor({5, 3, 5})});
       },
       "e: down must be"}};
  for (const auto& [call, text] : calls) {
    Routed model;
    call(model);
    EXPECT_THAT(model.status(), IsRefusedWith(text));
  }
}

}  // namespace
}  // namespace api_test
