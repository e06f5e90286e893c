#pragma once

// Apart from the launcher, so that the compiler can ask without linking MPI.

#include <cstdint>
#include <cstdlib>
#include <optional>

namespace partita::runtime {

// If mpirun or srun started this process, how many ranks they started (0 if they do not say).
inline std::optional<int64_t> externalRankCount() {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* text = std::getenv(variable)) return std::strtoll(text, nullptr, 10);
  }
  return std::getenv("PMIX_RANK") ? std::optional<int64_t>(0) : std::nullopt;
}

}  // namespace partita::runtime
