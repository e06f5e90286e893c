#include "runtime/core/pipeline_executor.h"

namespace partita::runtime {

PipelineExecutor::PipelineExecutor(const PipelineSchedule& schedule, const Manifest& manifest,
                                   int rank, std::byte* activations) {
  verifySchedule(schedule);
  const auto add = [&](auto& parts, const std::vector<MessageBuffer>& buffers, int64_t peerChunk,
                       int64_t microbatch) {
    const auto peer = static_cast<int>(
        manifest.rankOf(schedule.pipeline.stageOf(peerChunk), manifest.rankInStage(rank)));
    for (const MessageBuffer& buffer : buffers) {
      if (buffer.bytes == 0) continue;
      parts.push_back({peer, activations + buffer.offsetOf(microbatch), buffer.bytes});
    }
  };
  for (const Turn& turn : schedule.stages[manifest.stageOf(rank)]) {
    RankTurn& own = turns_.emplace_back(RankTurn{turn.tasks});
    for (const ChunkTask& task : turn.sends) {
      add(own.sends, manifest.chunk(task.chunk).sent(task.kind), task.nextChunk(), task.microbatch);
    }
    for (const ChunkTask& task : turn.receives) {
      add(own.receives, manifest.chunk(task.nextChunk()).received(task.kind), task.chunk,
          task.microbatch);
    }
  }
}

void PipelineExecutor::run(Transport& transport,
                           const std::function<void(const ChunkTask&)>& queueTask) const {
  for (const RankTurn& turn : turns_) {
    for (const ChunkTask& task : turn.tasks) queueTask(task);
    if (!turn.sends.empty() || !turn.receives.empty()) {
      transport.exchange(turn.sends, turn.receives);
    }
  }
}

}  // namespace partita::runtime
