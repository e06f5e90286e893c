#include <gmock/gmock.h>

#include <map>
#include <random>

#include "base/schedules/pipeline_schedule.h"
#include "base/support/error.h"

namespace partita {
namespace {

using testing::ElementsAre;

std::vector<Pipeline> manyPipelines() {
  std::vector<Pipeline> all;
  for (int64_t stages = 1; stages <= 6; ++stages) {
    for (int64_t rounds = 1; rounds <= (stages == 1 ? 1 : 4); ++rounds) {
      for (int64_t count = 1; count <= 3 * stages + 1; ++count) {
        all.push_back({stages, rounds, count});
      }
    }
  }
  return all;
}

std::string nameOf(const Pipeline& pipeline) {
  return concat("P ", pipeline.stages, ", V ", pipeline.virtualStages, ", M ",
                pipeline.microbatches);
}

// Such as "F0 F1 B0", with a mark for each earlier chunk of the stage.
std::string orderOf(const PipelineSchedule& schedule, int64_t stage) {
  std::string text;
  for (const Turn& turn : schedule.stages[stage]) {
    for (const ChunkTask& task : turn.tasks) {
      text += concat(text.empty() ? "" : " ", task.kind == TaskKind::Forward ? 'F' : 'B',
                     task.microbatch, std::string(task.chunk / schedule.pipeline.stages, '\''));
    }
  }
  return text;
}

Timeline withEqualChunks(const Pipeline& pipeline, bool trains, ChunkSeconds each) {
  return simulate(scheduleOf(pipeline, trains), std::vector(pipeline.chunks(), each));
}

std::vector<int64_t> activationSlots(const Pipeline& pipeline) {
  std::vector<int64_t> counts;
  for (const ChunkSlots& slots : slotsOf(pipeline, true)) counts.push_back(slots.activations);
  return counts;
}

TEST(Schedules, AllPassTheVerifier) {
  for (const Pipeline& pipeline : manyPipelines()) {
    EXPECT_NO_THROW(verifySchedule(scheduleOf(pipeline, true))) << nameOf(pipeline);
    EXPECT_NO_THROW(verifySchedule(scheduleOf(pipeline, false))) << nameOf(pipeline);
  }
  EXPECT_THROW(scheduleOf({1, 2, 4}, true), Error);
  EXPECT_THROW(scheduleOf({2, 1, 0}, true), Error);
}

// Megatron-LM's stage s warms up with P - 1 - s forward tasks, or 2 (P - 1 - s) + (V - 1) P.
TEST(Schedules, HaveMegatronsOrders) {
  const PipelineSchedule plain = scheduleOf({4, 1, 6}, true);
  EXPECT_EQ(orderOf(plain, 0), "F0 F1 F2 F3 B0 F4 B1 F5 B2 B3 B4 B5");
  EXPECT_EQ(orderOf(plain, 2), "F0 F1 B0 F2 B1 F3 B2 F4 B3 F5 B4 B5");
  EXPECT_EQ(orderOf(plain, 3), "F0 B0 F1 B1 F2 B2 F3 B3 F4 B4 F5 B5");
  const PipelineSchedule interleaved = scheduleOf({2, 2, 4}, true);
  EXPECT_EQ(orderOf(interleaved, 0), "F0 F1 F0' F1' F2 B0' F3 B1' F2' B0 F3' B1 B2' B3' B2 B3");
  EXPECT_EQ(orderOf(interleaved, 1), "F0 F1 F0' B0' F1' B1' F2 B0 F3 B1 F2' B2' F3' B3' B2 B3");
}

TEST(Simulator, TheBubbleOfEqualStagesIsPMinusOneOverVM) {
  for (const Pipeline& pipeline : manyPipelines()) {
    const auto [stages, rounds, count] = pipeline;
    if (rounds > 1 && count < stages) continue;
    const double wanted = static_cast<double>(stages - 1) / static_cast<double>(rounds * count);
    for (const ChunkSeconds each : {ChunkSeconds{1, 2}, {1, 1}, {0.3, 1.1}, {5, 0.5}}) {
      EXPECT_NEAR(withEqualChunks(pipeline, true, each).bubble(), wanted, 1e-9) << nameOf(pipeline);
      EXPECT_NEAR(withEqualChunks(pipeline, false, each).bubble(), wanted, 1e-9);
    }
  }
}

TEST(Simulator, FewerMicrobatchesThanStagesFollowEachOtherThroughAllChunks) {
  for (const Pipeline& pipeline : manyPipelines()) {
    if (pipeline.microbatches >= pipeline.stages) continue;
    EXPECT_EQ(withEqualChunks(pipeline, true, {1, 2}).seconds,
              3 * (pipeline.chunks() + pipeline.microbatches - 1))
        << nameOf(pipeline);
  }
}

TEST(Simulator, ASenderWaitsForItsReceiver) {
  const Timeline timeline = simulate(scheduleOf({2, 1, 3}, false), {{1, 0, 0.5}, {4, 0, 99}});
  std::vector<double> begins;
  for (const auto& stage : timeline.stages) {
    for (const Timeline::Span& span : stage) begins.push_back(span.begin);
  }
  EXPECT_THAT(begins, ElementsAre(0, 1.5, 6, 1.5, 6, 10.5));
  EXPECT_EQ(timeline.seconds, 14.5);
}

TEST(Simulator, NoTaskStartsBeforeItsInputHasArrived) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  std::uniform_real_distribution<double> time(0, 3);
  for (const Pipeline& pipeline : manyPipelines()) {
    std::vector<ChunkSeconds> chunks(pipeline.chunks());
    for (ChunkSeconds& chunk : chunks) chunk = {time(random), time(random), time(random)};
    std::map<ChunkTask, Timeline::Span> spans;
    for (const auto& stage : simulate(scheduleOf(pipeline, true), chunks).stages) {
      for (const Timeline::Span& span : stage) spans[span.task] = span;
    }
    ASSERT_EQ(spans.size(), 2 * pipeline.chunks() * pipeline.microbatches);
    for (const auto& [task, span] : spans) {
      const auto next = spans.find({task.kind, task.nextChunk(), task.microbatch});
      if (next == spans.end()) continue;
      EXPECT_GE(next->second.begin,
                span.end + chunks[std::min(task.chunk, task.nextChunk())].message);
    }
  }
}

TEST(Slots, GrowWithTheDepthAndNotWithTheMicrobatches) {
  for (const int64_t count : {4, 5, 64, 1000}) {
    EXPECT_THAT(activationSlots({4, 1, count}), ElementsAre(4, 3, 2, 1));
  }
  EXPECT_THAT(activationSlots({8, 1, 64}), ElementsAre(8, 7, 6, 5, 4, 3, 2, 1));
  EXPECT_THAT(activationSlots({4, 1, 2}), ElementsAre(2, 2, 2, 1));
  EXPECT_EQ(activationSlots({4, 3, 16}), activationSlots({4, 3, 1000}));
  for (int64_t count = 1; count < 100; ++count) {
    EXPECT_THAT(activationSlots({4, 3, count}), testing::Each(testing::Lt(3 * 4))) << count;
  }
}

// Plays one chunk's turns with rings of those sizes.
bool isEnough(const PipelineSchedule& schedule, int64_t chunk, const ChunkSlots& slots) {
  std::map<std::pair<TaskKind, int64_t>, int64_t> holders;
  const auto holder = [&](TaskKind kind, int64_t microbatch) -> int64_t& {
    const int64_t count = kind == TaskKind::Forward ? slots.activations : slots.gradients;
    return holders.try_emplace({kind, microbatch % count}, -1).first->second;
  };
  bool isIntact = true;
  for (const Turn& turn : schedule.stages[schedule.pipeline.stageOf(chunk)]) {
    for (const auto& [kind, own, microbatch] : turn.tasks) {
      if (own != chunk) continue;
      const int64_t start = kind == TaskKind::Forward ? 0 : schedule.pipeline.chunks() - 1;
      if (chunk == start) holder(kind, microbatch) = microbatch;
      isIntact &= holder(kind, microbatch) == microbatch &&
                  holder(TaskKind::Forward, microbatch) == microbatch;
    }
    // What arrives may land before what is sent has left.
    for (const ChunkTask& task : turn.receives) {
      if (task.nextChunk() == chunk) holder(task.kind, task.microbatch) = task.microbatch;
    }
    for (const ChunkTask& task : turn.sends) {
      isIntact &= task.chunk != chunk || holder(task.kind, task.microbatch) == task.microbatch;
    }
  }
  return isIntact;
}

TEST(Slots, AreTheFewestThatLoseNothing) {
  for (const Pipeline& pipeline : manyPipelines()) {
    for (const bool trains : {false, true}) {
      const PipelineSchedule schedule = scheduleOf(pipeline, trains);
      const std::vector<ChunkSlots> own = slotsOf(schedule), ofProgram = slotsOf(pipeline, true);
      for (int64_t chunk = 0; chunk < pipeline.chunks(); ++chunk) {
        SCOPED_TRACE(concat(nameOf(pipeline), ", chunk ", chunk, ", trains ", trains));
        const auto [activations, gradients] = own[chunk];
        EXPECT_TRUE(isEnough(schedule, chunk, own[chunk]));
        EXPECT_TRUE(isEnough(schedule, chunk, ofProgram[chunk]));
        EXPECT_EQ(gradients > 0, trains);
        EXPECT_FALSE(activations > 1 && isEnough(schedule, chunk, {activations - 1, gradients}));
        EXPECT_FALSE(gradients > 1 && isEnough(schedule, chunk, {activations, gradients - 1}));
      }
    }
  }
}

TEST(Schedules, AnotherOneIsOnlyAClock) {
  const PipelineSchedule gpipe = scheduleByClock({3, 1, 4}, true, [](const ChunkTask& task) {
    return task.microbatch + (task.kind == TaskKind::Forward ? task.chunk : 100 - task.chunk);
  });
  verifySchedule(gpipe);
  EXPECT_EQ(orderOf(gpipe, 2), "F0 F1 F2 F3 B0 B1 B2 B3");
  EXPECT_EQ(slotsOf(gpipe)[2].activations, 4);
  EXPECT_DOUBLE_EQ(simulate(gpipe, std::vector(3, ChunkSeconds{1, 2})).bubble(), 0.5);
}

}  // namespace
}  // namespace partita
