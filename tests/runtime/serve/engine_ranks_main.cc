// Two ranks use partita/generation.h on the folder of compiled_model_test.cc. The second argument
// is its case.json.

#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "partita/generation.h"

namespace {

using partita::Fit;
using partita::GenerationEngine;
using partita::RaggedBatch;
using Tokens = std::vector<int32_t>;

template <class T>
T valueOf(partita::Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.failure().message);
  return *std::move(result);
}

MATCHER_P(IsRefusedEverywhereWith, text, "") {
  const partita::Failure& failure = arg.failure();
  *result_listener << failure.message;
  return !arg.ok() && failure.isShared && failure.kind == partita::Failure::Kind::Refused &&
         failure.message.find(text) != std::string::npos;
}

partita::Result<Tokens> putOne(GenerationEngine& engine, int64_t id,
                               std::span<const int32_t> tokens, int32_t seen,
                               const std::vector<partita::Sampling>& sampling = {}) {
  RaggedBatch batch;
  EXPECT_TRUE(batch.insert(id, tokens, seen));
  batch.finalize();
  return engine.put(batch, sampling);
}

void checkRefusals(GenerationEngine& engine, int rank) {
  EXPECT_EQ(valueOf(engine.query({{1, 8}, {2, 8}})), Fit::Yes);
  EXPECT_EQ(valueOf(engine.query({{1, 8}, {2, INT64_MAX}})), Fit::TooManyTokens);
  EXPECT_EQ(valueOf(engine.query({{1, 1}, {2, 1}, {3, 1}, {4, 1}})), Fit::TooManySequences);
  EXPECT_THAT(engine.query({{1, 1}, {1, 1}}), IsRefusedEverywhereWith("twice"));
  EXPECT_THAT(putOne(engine, 1, Tokens(17), 0), IsRefusedEverywhereWith("at most 16 tokens"));
  EXPECT_THAT(putOne(engine, 1, Tokens{211}, 0), IsRefusedEverywhereWith("no token 211"));
  EXPECT_THAT(putOne(engine, 1, Tokens{1}, 3), IsRefusedEverywhereWith("the cache holds 0"));
  EXPECT_THAT(putOne(engine, 1, Tokens{rank}, 0), IsRefusedEverywhereWith("different batches"));
  EXPECT_THAT(putOne(engine, 1, Tokens{1}, 0, {{.topP = 2}}), IsRefusedEverywhereWith("top_p"));
  EXPECT_THAT(engine.put(RaggedBatch()), IsRefusedEverywhereWith("not finalised"));
}

void checkFullCache(GenerationEngine& engine) {
  for (int64_t id = 0; id < engine.info().cacheTokens / engine.info().pageTokens; ++id) {
    valueOf(putOne(engine, id, Tokens{1}, 0));
  }
  EXPECT_EQ(valueOf(engine.query({{0, 15}})), Fit::Yes);
  EXPECT_EQ(valueOf(engine.query({{0, 16}})), Fit::CacheFull);
  EXPECT_THAT(putOne(engine, -1, Tokens{1}, 0), IsRefusedEverywhereWith("flush a sequence"));
  EXPECT_TRUE(engine.flush(3).ok());
  EXPECT_EQ(valueOf(engine.query({{0, 16}})), Fit::Yes);
  for (int64_t id = 0; id < 100; ++id) EXPECT_TRUE(engine.flush(id).ok());
}

// Two sequences share each step.
void checkTokens(GenerationEngine& engine, const nlohmann::json& first,
                 const nlohmann::json& second) {
  std::vector<Tokens> next = {first["prompt_ids"], second["prompt_ids"]};
  std::vector<int32_t> seen(2);
  RaggedBatch batch(engine.info().maxBatchTokens, engine.info().maxSequences);
  for (size_t step = 0; step < first["output_ids"].size(); ++step) {
    batch.clear();
    for (int id = 0; id < 2; ++id) ASSERT_TRUE(batch.insert(id, next[id], seen[id]));
    batch.finalize();
    const Tokens tokens = valueOf(engine.put(batch));
    ASSERT_EQ(tokens, (Tokens{first["output_ids"][step], second["output_ids"][step]}));
    const partita::Tensor logits = valueOf(engine.logits());
    ASSERT_THAT(logits.shape, testing::ElementsAre(2, 211));
    for (size_t id = 0; id < 2; ++id) {
      const std::span<const float> row = logits.values<float>().subspan(id * 211, 211);
      EXPECT_EQ(std::ranges::max_element(row) - row.begin(), tokens[id]);
      seen[id] += static_cast<int32_t>(next[id].size());
      next[id] = {tokens[id]};
    }
  }
}

void checkSampling(GenerationEngine& engine) {
  std::set<int32_t> drawn;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    drawn.insert(valueOf(putOne(engine, 9, Tokens{1}, 0, {{100, 3, 1, seed}})).at(0));
    EXPECT_TRUE(engine.flush(9).ok());
  }
  EXPECT_EQ(drawn.size(), 3);
}

// A penalty far below 1 makes a token of the prompt win, though only the second step has one.
void checkPenalty(GenerationEngine& engine) {
  const Tokens prompt = {11, 22, 33, 44, 55, 66, 77, 88, 99};
  valueOf(putOne(engine, 9, std::span(prompt).first(8), 0));
  const Tokens next =
      valueOf(putOne(engine, 9, std::span(prompt).last(1), 8, {{.repetitionPenalty = 1e-6}}));
  const partita::Tensor logits = valueOf(engine.logits());
  const auto logitOf = [&](int32_t token) { return logits.values<float>()[token]; };
  EXPECT_EQ(next, Tokens{std::ranges::max(prompt, {}, logitOf)});
  EXPECT_LT(logitOf(next.at(0)), std::ranges::max(logits.values<float>()));
  EXPECT_TRUE(engine.flush(9).ok());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  {
    auto engine = valueOf(GenerationEngine::load(argv[1], {.communicator = MPI_COMM_WORLD}));
    EXPECT_THAT(engine.info(), testing::FieldsAre(16, 3, 128, 112, 16, 211, testing::IsEmpty()));
    checkRefusals(engine, rank);
    checkFullCache(engine);
    const nlohmann::json cases = nlohmann::json::parse(std::ifstream(argv[2])).at("generate");
    checkTokens(engine, cases[3], cases[1]);
    checkSampling(engine);
    checkPenalty(engine);
  }
  MPI_Finalize();
  return testing::UnitTest::GetInstance()->ad_hoc_test_result().Failed() ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
