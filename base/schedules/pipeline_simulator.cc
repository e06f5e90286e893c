// Plays a schedule under the strictest rules that NCCL may apply: a message moves only once both
// ends have posted it, and a stage does nothing else until all that it has posted has moved.

#include <algorithm>
#include <map>
#include <utility>

#include "base/schedules/pipeline_schedule.h"
#include "base/support/error.h"

namespace partita {
namespace {

// One end of a message.
struct Post {
  int64_t stage;
  size_t turn;
  ChunkTask task;
};

// By stage and turn, the other ends of its messages.
using Partners = std::vector<std::vector<std::vector<Post>>>;

// The n-th send from one stage to another meets that one's n-th receive from it, whatever it was
// meant for.
Partners matchMessages(const PipelineSchedule& schedule) {
  struct Link {
    std::vector<Post> sends, receives;
  };
  const Pipeline& pipeline = schedule.pipeline;
  std::map<std::pair<int64_t, int64_t>, Link> links;
  Partners partners;
  for (int64_t stage = 0; stage < std::ssize(schedule.stages); ++stage) {
    const std::vector<Turn>& turns = schedule.stages[stage];
    partners.emplace_back(turns.size());
    for (size_t turn = 0; turn < turns.size(); ++turn) {
      for (const ChunkTask& task : turns[turn].sends) {
        links[{stage, pipeline.stageOf(task.nextChunk())}].sends.push_back({stage, turn, task});
      }
      for (const ChunkTask& task : turns[turn].receives) {
        links[{pipeline.stageOf(task.chunk), stage}].receives.push_back({stage, turn, task});
      }
    }
  }
  for (const auto& [ends, link] : links) {
    if (link.sends.size() != link.receives.size()) {
      fail("the schedule's stage ", ends.first, " sends stage ", ends.second, " ",
           link.sends.size(), " messages, but that one receives ", link.receives.size());
    }
    for (size_t at = 0; at < link.sends.size(); ++at) {
      const Post &send = link.sends[at], &receive = link.receives[at];
      if (send.task != receive.task) {
        fail("the schedule's stage ", send.stage, " sends the ", toString(send.task),
             " where stage ", receive.stage, " expects the ", toString(receive.task));
      }
      partners[send.stage][send.turn].push_back(receive);
      partners[receive.stage][receive.turn].push_back(send);
    }
  }
  return partners;
}

class Simulation {
 public:
  Simulation(const PipelineSchedule& schedule, const std::vector<ChunkSeconds>& chunks)
      : schedule_(schedule),
        chunks_(chunks),
        partners_(matchMessages(schedule)),
        stages_(schedule.stages.size()) {}

  Timeline run() {
    for (bool hasMoved = true; std::exchange(hasMoved, false);) {
      for (size_t stage = 0; stage < stages_.size(); ++stage) {
        while (advance(stage)) hasMoved = true;
      }
    }
    Timeline timeline;
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      if (const Post* awaited = awaitedBy(stage)) {
        fail("the schedule deadlocks: stage ", stage, " waits for ever for stage ", awaited->stage,
             " to post the ", toString(awaited->task));
      }
      timeline.stages.push_back(std::move(stages_[stage].spans));
      timeline.seconds = std::max(timeline.seconds, stages_[stage].now);
    }
    return timeline;
  }

 private:
  struct Stage {
    std::vector<double> posted;  // When, for each turn so far.
    size_t finishedTurns = 0;
    double now = 0;
    std::vector<Timeline::Span> spans;
  };

  const Post* awaitedBy(size_t stage) const {
    const size_t turn = stages_[stage].finishedTurns;
    if (turn == partners_[stage].size()) return nullptr;
    for (const Post& other : partners_[stage][turn]) {
      if (other.turn >= stages_[other.stage].posted.size()) return &other;
    }
    return nullptr;
  }

  // Runs a turn's tasks, or ends its messages. False if the stage can do neither.
  bool advance(size_t index) {
    Stage& stage = stages_[index];
    const size_t turn = stage.finishedTurns;
    if (turn == partners_[index].size()) return false;
    if (turn == stage.posted.size()) {
      for (const ChunkTask& task : schedule_.stages[index][turn].tasks) {
        const ChunkSeconds& chunk = chunks_[task.chunk];
        const double end =
            stage.now + (task.kind == TaskKind::Forward ? chunk.forward : chunk.backward);
        stage.spans.push_back({task, std::exchange(stage.now, end), end});
      }
      stage.posted.push_back(stage.now);
      return true;
    }
    if (awaitedBy(index)) return false;
    for (const Post& other : partners_[index][turn]) {
      const double begin = std::max(stage.posted[turn], stages_[other.stage].posted[other.turn]);
      const int64_t boundary = std::min(other.task.chunk, other.task.nextChunk());
      stage.now = std::max(stage.now, begin + chunks_[boundary].message);
    }
    ++stage.finishedTurns;
    return true;
  }

  const PipelineSchedule& schedule_;
  const std::vector<ChunkSeconds>& chunks_;
  Partners partners_;
  std::vector<Stage> stages_;
};

}  // namespace

double Timeline::bubble() const {
  double busiest = 0;
  for (const std::vector<Span>& spans : stages) {
    double work = 0;
    for (const Span& span : spans) work += span.end - span.begin;
    busiest = std::max(busiest, work);
  }
  return busiest > 0 ? (seconds - busiest) / busiest : 0;
}

Timeline simulate(const PipelineSchedule& schedule, const std::vector<ChunkSeconds>& chunks) {
  if (std::ssize(chunks) != schedule.pipeline.chunks()) {
    fail("a schedule of ", schedule.pipeline.chunks(), " chunks was given ", chunks.size(),
         " chunks' times");
  }
  return Simulation(schedule, chunks).run();
}

}  // namespace partita
