#pragma once

// Apart from the launcher, so that the compiler can ask without linking MPI.

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <optional>

namespace partita::runtime {

inline std::optional<int64_t> numberInEnvironment(const char* variable) {
  const char* text = std::getenv(variable);
  return text ? std::optional<int64_t>(std::strtoll(text, nullptr, 10)) : std::nullopt;
}

// Whether this command was typed into the shell of `srun --pty`, which has a task's variables. A
// further srun inherits SLURM_PTY_PORT, but its ranks have PMI's variables and no terminal.
inline bool isInSlurmShell() {
  if (!std::getenv("SLURM_PTY_PORT") || numberInEnvironment("SLURM_PROCID") > 0) return false;
  if (numberInEnvironment("SLURM_TASK_PID") == getpid()) return false;
  const bool hasPmi = std::getenv("PMIX_RANK") || std::getenv("PMI_SIZE");
  return !hasPmi || std::ifstream("/dev/tty").is_open();
}

// If mpirun or srun started this process as a rank, how many they started (0 if they do not say).
// A Slurm step of one task is a place to start ranks from.
inline std::optional<int64_t> externalRankCount() {
  if (const auto count = numberInEnvironment("OMPI_COMM_WORLD_SIZE")) return count;
  const std::optional<int64_t> tasks = numberInEnvironment("SLURM_STEP_NUM_TASKS");
  const std::optional<int64_t> pmiSize = numberInEnvironment("PMI_SIZE");
  if (pmiSize && pmiSize != tasks) return pmiSize;
  if (tasks) return tasks == 1 || isInSlurmShell() ? std::nullopt : tasks;
  return std::getenv("PMIX_RANK") ? std::optional<int64_t>(0) : std::nullopt;
}

}  // namespace partita::runtime
