#include <array>

#include "base/schedules/pipeline_schedule.h"
#include "base/support/error.h"

namespace partita {
namespace {

// Follows one stage. All goes in the order of microbatches, so counts say what has been done.
class StageCheck {
 public:
  StageCheck(const PipelineSchedule& schedule, int64_t stage)
      : schedule_(schedule), pipeline_(schedule.pipeline), stage_(stage) {
    counts_.fill(std::vector<Counts>(pipeline_.virtualStages));
  }

  void check() {
    for (const Turn& turn : schedule_.stages[stage_]) {
      for (const ChunkTask& task : turn.tasks) run(task);
      for (const ChunkTask& task : turn.sends) send(task);
      for (const ChunkTask& task : turn.receives) receive(task);
    }
    for (int64_t chunk = stage_; chunk < pipeline_.chunks(); chunk += pipeline_.stages) {
      requireFinished(TaskKind::Forward, chunk);
      if (schedule_.trains) requireFinished(TaskKind::Backward, chunk);
    }
  }

 private:
  struct Counts {
    int64_t received = 0, run = 0, sent = 0;
  };

  void require(bool holds, const char* deed, const ChunkTask& task, const char* fault) const {
    if (!holds) fail("the schedule's stage ", stage_, " ", deed, " the ", toString(task), fault);
  }
  bool isChunk(int64_t chunk) const { return chunk >= 0 && chunk < pipeline_.chunks(); }
  bool hasSource(const ChunkTask& task) const { return isChunk(2 * task.chunk - task.nextChunk()); }
  Counts& countsOf(TaskKind kind, int64_t chunk) {
    return counts_[static_cast<size_t>(kind)][chunk / pipeline_.stages];
  }
  // Those of `chunk`, which must be this stage's.
  Counts& ownCounts(const char* deed, const ChunkTask& task, int64_t chunk) {
    require(isChunk(task.chunk) && task.microbatch < pipeline_.microbatches &&
                (schedule_.trains || task.kind == TaskKind::Forward),
            deed, task, ", which is no task of the step");
    require(isChunk(chunk) && pipeline_.stageOf(chunk) == stage_, deed, task,
            ", which is not its own");
    return countsOf(task.kind, chunk);
  }

  void run(const ChunkTask& task) {
    Counts& counts = ownCounts("runs", task, task.chunk);
    require(task.microbatch == counts.run, "runs", task, " out of order");
    require(!hasSource(task) || task.microbatch < counts.received, "runs", task,
            " before its input has arrived");
    require(task.kind == TaskKind::Forward ||
                task.microbatch < countsOf(TaskKind::Forward, task.chunk).run,
            "runs", task, " before the forward task");
    // A chunk may have only one buffer for what it sends.
    require(!isChunk(task.nextChunk()) || counts.sent == counts.run, "runs", task,
            " before the last one's result has left");
    ++counts.run;
  }

  void send(const ChunkTask& task) {
    Counts& counts = ownCounts("sends", task, task.chunk);
    require(isChunk(task.nextChunk()), "sends", task, ", which no chunk needs");
    require(task.microbatch == counts.sent, "sends", task, " out of order");
    require(task.microbatch < counts.run, "sends", task, " before running it");
    ++counts.sent;
  }

  void receive(const ChunkTask& task) {
    Counts& counts = ownCounts("receives", task, task.nextChunk());
    require(task.microbatch == counts.received, "receives", task, " out of order");
    ++counts.received;
  }

  void requireFinished(TaskKind kind, int64_t chunk) {
    const Counts& counts = countsOf(kind, chunk);
    require(counts.run == pipeline_.microbatches, "never runs", {kind, chunk, counts.run}, "");
  }

  const PipelineSchedule& schedule_;
  const Pipeline& pipeline_;
  int64_t stage_;
  std::array<std::vector<Counts>, 2> counts_;  // By kind and virtual stage.
};

}  // namespace

void verifySchedule(const PipelineSchedule& schedule) {
  const Pipeline& pipeline = schedule.pipeline;
  if (std::ssize(schedule.stages) != pipeline.stages) {
    fail("the schedule has ", schedule.stages.size(), " stages, not ", pipeline.stages);
  }
  for (int64_t stage = 0; stage < pipeline.stages; ++stage) StageCheck(schedule, stage).check();
  // Which turns wait for which does not depend on times, so one run that ends proves that all do.
  simulate(schedule, std::vector<ChunkSeconds>(pipeline.chunks()));
}

}  // namespace partita
