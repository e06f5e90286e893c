#include "base/schedules/pipeline_schedule.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/layout/shape.h"
#include "base/support/error.h"

namespace partita {
namespace {

using Clock = std::function<int64_t(const ChunkTask&)>;

// Neighbours take forward and backward tasks in opposite ticks, so stage s starts its first
// backward task after P - s forward ones.
Clock oneForwardOneBackward(const Pipeline& pipeline) {
  return [stages = pipeline.stages](const ChunkTask& task) {
    const bool isForward = task.kind == TaskKind::Forward;
    return 2 * task.microbatch + (isForward ? task.chunk : 2 * stages - 1 - task.chunk);
  };
}

// Microbatches go in groups, and a stage takes a whole group through each of its chunks in turn. A
// group of fewer than P would leave stages idle until its first came round again, so a remainder
// makes the groups larger instead. In the steady state a tick has a task of each kind.
Clock interleaved(const Pipeline& pipeline) {
  const int64_t stages = pipeline.stages, rounds = pipeline.virtualStages;
  const int64_t groups = std::max<int64_t>(pipeline.microbatches / stages, 1);
  std::vector<Range> groupOf;
  for (int64_t group = 0; group < groups; ++group) {
    const Range members = sliceOf(pipeline.microbatches, groups, group);
    groupOf.insert(groupOf.end(), members.size(), members);
  }
  const int64_t largestGroup = std::max(ceilDiv(pipeline.microbatches, groups), stages);
  const int64_t firstBackward = (rounds - 1) * largestGroup + stages - 1;
  return [=](const ChunkTask& task) {
    const bool isForward = task.kind == TaskKind::Forward;
    const int64_t hops = isForward ? task.chunk : stages * rounds - 1 - task.chunk;
    const Range group = groupOf[task.microbatch];
    return (isForward ? 0 : firstBackward) + rounds * group.begin +
           hops / stages * std::max(group.size(), stages) + (task.microbatch - group.begin) +
           hops % stages;
  };
}

void requireValid(const Pipeline& pipeline) {
  if (std::min({pipeline.stages, pipeline.virtualStages, pipeline.microbatches}) < 1 ||
      (pipeline.stages == 1 && pipeline.virtualStages > 1)) {
    fail("there is no schedule for ", pipeline.stages, " stages, ", pipeline.virtualStages,
         " virtual stages and ", pipeline.microbatches, " microbatches");
  }
}

// For each microbatch, the first and the last moment at which it needs its slot.
class Lives {
 public:
  explicit Lives(int64_t microbatches)
      : first_(microbatches, std::numeric_limits<int64_t>::max()), last_(microbatches, -1) {}

  void touch(int64_t microbatch, int64_t moment) {
    first_[microbatch] = std::min(first_[microbatch], moment);
    last_[microbatch] = moment;
  }

  // Microbatches start in order.
  int64_t mostAtOnce() const {
    int64_t most = 0;
    for (int64_t oldest = 0; oldest < std::ssize(last_); ++oldest) {
      const int64_t started = std::ranges::upper_bound(first_, last_[oldest]) - first_.begin();
      most = std::max(most, started - oldest);
    }
    return most;
  }

 private:
  std::vector<int64_t> first_, last_;
};

}  // namespace

std::string toString(const ChunkTask& task) {
  return concat(task.kind == TaskKind::Forward ? "forward" : "backward", " of microbatch ",
                task.microbatch, " in chunk ", task.chunk);
}

PipelineSchedule scheduleOf(const Pipeline& pipeline, bool trains) {
  requireValid(pipeline);
  const bool alternates = trains && pipeline.virtualStages == 1;
  return scheduleByClock(pipeline, trains,
                         alternates ? oneForwardOneBackward(pipeline) : interleaved(pipeline));
}

// Both ends of a message post it in the same tick, so no stage can wait for an earlier tick than
// its peer does.
PipelineSchedule scheduleByClock(const Pipeline& pipeline, bool trains, const Clock& tickOf) {
  requireValid(pipeline);
  std::vector<std::map<int64_t, Turn>> turns(pipeline.stages);
  const auto add = [&](const ChunkTask& task) {
    const int64_t tick = tickOf(task);
    Turn& turn = turns[pipeline.stageOf(task.chunk)][tick];
    turn.tasks.push_back(task);
    if (task.nextChunk() < 0 || task.nextChunk() == pipeline.chunks()) return;
    turn.sends.push_back(task);
    turns[pipeline.stageOf(task.nextChunk())][tick].receives.push_back(task);
  };
  for (const TaskKind kind : {TaskKind::Forward, TaskKind::Backward}) {
    if (kind == TaskKind::Backward && !trains) break;
    for (int64_t chunk = 0; chunk < pipeline.chunks(); ++chunk) {
      for (int64_t microbatch = 0; microbatch < pipeline.microbatches; ++microbatch) {
        add({kind, chunk, microbatch});
      }
    }
  }
  PipelineSchedule schedule{pipeline, trains};
  for (std::map<int64_t, Turn>& byTick : turns) {
    std::vector<Turn>& stage = schedule.stages.emplace_back();
    for (auto& [tick, turn] : byTick) stage.push_back(std::move(turn));
  }
  return schedule;
}

std::vector<ChunkSlots> slotsOf(const PipelineSchedule& schedule) {
  const Pipeline& pipeline = schedule.pipeline;
  std::vector<Lives> activations(pipeline.chunks(), Lives(pipeline.microbatches));
  std::vector<Lives> gradients = activations;
  int64_t moment = 0;
  const auto touch = [&](const ChunkTask& task, int64_t chunk) {
    (task.kind == TaskKind::Forward ? activations : gradients)[chunk].touch(task.microbatch,
                                                                            moment);
  };
  for (const std::vector<Turn>& stage : schedule.stages) {
    for (const Turn& turn : stage) {
      for (const ChunkTask& task : turn.tasks) {
        touch(task, task.chunk);
        activations[task.chunk].touch(task.microbatch, moment++);
      }
      for (const ChunkTask& sent : turn.sends) touch(sent, sent.chunk);
      for (const ChunkTask& received : turn.receives) touch(received, received.nextChunk());
      ++moment;
    }
  }
  std::vector<ChunkSlots> slots(pipeline.chunks());
  for (size_t chunk = 0; chunk < slots.size(); ++chunk) {
    slots[chunk] = {activations[chunk].mostAtOnce(), gradients[chunk].mostAtOnce()};
  }
  return slots;
}

std::vector<ChunkSlots> slotsOf(const Pipeline& pipeline, bool trains) {
  std::vector<ChunkSlots> slots = slotsOf(scheduleOf(pipeline, trains));
  if (!trains) return slots;
  const std::vector<ChunkSlots> evaluating = slotsOf(scheduleOf(pipeline, false));
  for (size_t chunk = 0; chunk < slots.size(); ++chunk) {
    slots[chunk].activations = std::max(slots[chunk].activations, evaluating[chunk].activations);
  }
  return slots;
}

}  // namespace partita
