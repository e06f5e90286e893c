#include "runtime/serve/scheduler.h"

#include <gmock/gmock.h>
#include <malloc.h>

#include <random>

#include "tests/runtime/serve/toy_model.h"

namespace partita::runtime {
namespace {

using toy::Tokens;
using Finish = Request::Finish;

Request requestOf(int64_t id, Tokens prompt, int64_t count, const v1::Sampling& sampling = {}) {
  const int64_t length = std::ssize(prompt);
  return {std::to_string(id), std::move(prompt), length, count, sampling};
}

Request randomRequest(int64_t id, int64_t longest, std::mt19937& generator) {
  const int64_t count = 1 + static_cast<int64_t>(generator() % (longest / 2));
  Tokens prompt(1 + generator() % (longest - count));
  for (int32_t& token : prompt) token = static_cast<int32_t>(generator() % toy::kPoison);
  return requestOf(id, std::move(prompt), count);
}

Tokens outputOf(const Request& request) {
  return {request.output().begin(), request.output().end()};
}

struct Server {
  explicit Server(int64_t cachePages) : Server(toy::limits(cachePages), runStep) {}
  Server(const ProgramGeneration& limits, void (*step)(Step&))
      : engine({folder.path(), step, toy::writeFolder(folder.path(), limits)}, MPI_COMM_NULL, {}) {}

  void finishAll(const std::vector<Request>& requests) {
    for (const Request& request : requests) scheduler.add(request);
    while (!scheduler.isIdle()) scheduler.step();
  }

  TemporaryFolder folder;
  Engine engine;
  std::map<std::string, Tokens> streamed;
  std::map<std::string, Request> finished;
  Scheduler scheduler{
      engine,
      {[this](const Request& request) { streamed[request.id].push_back(request.tokens.back()); },
       [this](const Request& request) { finished[request.id] = request; }}};
};

TEST(Scheduler, ALongPromptIsCutAcrossStepsThatOthersStillDecodeIn) {
  Server server(100);
  server.scheduler.add(requestOf(0, {1}, 20));
  server.scheduler.add(requestOf(1, Tokens(100, 2), 1));
  // 23 of its tokens fit beside the other's one.
  for (size_t step = 1; step <= 5; ++step) {
    EXPECT_FALSE(server.finished.contains("1"));
    server.scheduler.step();
    EXPECT_EQ(server.streamed["0"].size(), step);
  }
  EXPECT_EQ(outputOf(server.finished.at("1")), toy::greedyAfter(Tokens(100, 2), 1));
}

TEST(Scheduler, ARequestJoinsAndLeavesWhileAnotherRuns) {
  Server server(100);
  server.scheduler.add(requestOf(0, {1}, 50));
  server.scheduler.step();
  server.scheduler.add(requestOf(1, {2, 3}, 1));
  server.scheduler.step();
  EXPECT_TRUE(server.finished.contains("1"));
  EXPECT_EQ(server.scheduler.vacancies(), toy::kSequences - 1);
}

TEST(Scheduler, SampledTokensDoNotDependOnTheBatchOrOnRecomputation) {
  std::mt19937 generator(2);
  std::vector<Request> requests;
  for (uint64_t id = 0; id < 60; ++id) {
    requests.push_back(randomRequest(id, 64, generator));
    requests.back().sampling = {0.8, static_cast<int64_t>(id % 3 * 5), id % 2 ? 0.9 : 1, id};
    if (id % 5 < 2) requests.back().sampling.repetitionPenalty = 2;
  }
  Server crowded(4), alone(100);
  crowded.finishAll(requests);
  EXPECT_GT(crowded.scheduler.evictions(), 0);
  for (const Request& request : requests) {
    alone.finishAll({request});
    EXPECT_EQ(outputOf(crowded.finished.at(request.id)), outputOf(alone.finished.at(request.id)));
    EXPECT_EQ(crowded.streamed.at(request.id), outputOf(alone.finished.at(request.id)));
  }
}

TEST(Scheduler, EachSeedAndPositionHasItsOwnDraw) {
  Server server(100);
  // So hot that the logits do not count.
  server.finishAll({requestOf(0, {1}, 30, {.temperature = 20, .seed = 1}),
                    requestOf(1, {1}, 30, {.temperature = 20, .seed = 2})});
  const Tokens& first = server.streamed["0"];
  EXPECT_NE(first, server.streamed["1"]);
  EXPECT_GT(std::set(first.begin(), first.end()).size(), 15);
}

TEST(Scheduler, AStopTokenEndsTheOutputButNotThePrompt) {
  const Tokens expected = toy::greedyAfter({4, 5}, 3);
  ASSERT_EQ(std::set(expected.begin(), expected.end()).size(), 3);
  Request request = requestOf(0, {4, 5}, 10);
  request.stopIds = {5, expected.back()};
  Server server(100);
  server.finishAll({request, requestOf(1, {1}, 0)});
  EXPECT_EQ(outputOf(server.finished.at("0")), expected);
  EXPECT_EQ(server.finished.at("0").finish, Finish::Stop);
  EXPECT_EQ(outputOf(server.finished.at("1")), Tokens());
  EXPECT_EQ(server.finished.at("1").finish, Finish::Length);
}

TEST(Scheduler, LogitsThatAreNotFiniteEndOnlyTheirRequest) {
  Server server(2);
  server.finishAll({requestOf(0, {toy::kPoison}, 5), requestOf(1, {1}, 5)});
  EXPECT_EQ(server.finished.at("0").finish, Finish::NotFinite);
  EXPECT_EQ(outputOf(server.finished.at("1")), toy::greedyAfter({1}, 5));
  EXPECT_EQ(server.engine.cache().freePages(), 2);
}

TEST(Scheduler, WithAWindowASequenceMayBeLongerThanTheCache) {
  constexpr int64_t kWindow = 32;
  for (const int64_t pages : {3, 4, 7}) {
    ProgramGeneration limits = toy::limits(pages);
    limits.window = kWindow;
    Server server(limits, [](Step& step) { toy::runWindowedStep(step, kWindow); });
    std::mt19937 generator(4);
    std::vector<Request> requests(200);
    for (int id = 0; id < 200; ++id) requests[id] = randomRequest(id, toy::kContext, generator);
    server.finishAll(requests);
    for (const Request& request : requests) {
      ASSERT_EQ(outputOf(server.finished.at(request.id)),
                toy::greedyAfter(request.tokens, request.maxNewTokens, kWindow));
    }
    EXPECT_EQ(server.engine.cache().freePages(), pages);
  }
}

TEST(Scheduler, TenThousandRequestsThroughASmallCacheLeakNothing) {
  constexpr int64_t kPages = 3;
  Server server(kPages);
  std::mt19937 generator(3);
  std::vector<int64_t> heapBytes;
  heapBytes.reserve(10);
  for (int round = 0; round < 10; ++round) {
    std::vector<Request> requests;
    requests.reserve(1000);
    for (int id = 0; id < 1000; ++id) {
      requests.push_back(randomRequest(id, kPages * kPageTokens, generator));
    }
    server.finishAll(requests);
    for (const Request& request : requests) {
      ASSERT_EQ(outputOf(server.finished.at(request.id)),
                toy::greedyAfter(request.tokens, request.maxNewTokens));
    }
    ASSERT_EQ(server.engine.cache().freePages(), kPages);
    ASSERT_EQ(server.engine.cache().sequenceCount(), 0);
    server.finished.clear();
    server.streamed.clear();
    requests.clear();
    // A large block is mapped apart from the heap, or not, as the allocator sees fit.
    const struct mallinfo2 used = mallinfo2();
    heapBytes.push_back(static_cast<int64_t>(used.uordblks + used.hblkhd));
  }
  EXPECT_GT(server.scheduler.evictions(), 1000);
  // Less than the smallest block for each request. The allocator's caches count as used.
  EXPECT_LT(heapBytes.back() - heapBytes.front(), 9000 * 8);
}

}  // namespace
}  // namespace partita::runtime
