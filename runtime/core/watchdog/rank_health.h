#pragma once

// What ranks tell each other about themselves, and when that ends a job.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace partita::runtime {

struct Pulse {
  int32_t rank = 0;
  int32_t isStopping = 0;     // It has been told to save and stop.
  double waitedSeconds = 0;   // In its present wait for other ranks.
  double heldSeconds = 0;     // Since it last communicated; 0 in an embedding program.
  double stalledSeconds = 0;  // Neither working nor waiting for a rank, a pipe or a terminal.
  std::array<char, 64> host = {};
};

struct RankHealth {
  Pulse last;
  double silentSeconds = 0;
  bool wasHeard = false;
};

// Names a rank that is frozen or hung, once it has held up the job for `timeout` seconds. One that
// is only slow is never named.
std::optional<std::string> findLostRank(std::span<const RankHealth> ranks, double timeout);

// Given all of a job's ranks: says so if none is left that could end the others' wait.
std::optional<std::string> findDeadlock(std::span<const RankHealth> ranks, double timeout);

}  // namespace partita::runtime
