#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "base/program/manifest.h"
#include "base/schedules/pipeline_schedule.h"
#include "runtime/core/transport.h"

namespace partita::runtime {

// One rank's part of any schedule. It only queues work, so on a GPU the messages are part of the
// step's graph and the host waits for none.
class PipelineExecutor {
 public:
  // Verifies the schedule. The rank's buffers are those that `manifest` places in `activations`.
  PipelineExecutor(const PipelineSchedule& schedule, const Manifest& manifest, int rank,
                   std::byte* activations);

  void run(Transport& transport, const std::function<void(const ChunkTask&)>& queueTask) const;

 private:
  struct RankTurn {
    std::vector<ChunkTask> tasks;
    std::vector<Send> sends;
    std::vector<Receive> receives;
  };

  std::vector<RankTurn> turns_;
};

}  // namespace partita::runtime
