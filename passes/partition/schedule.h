#pragma once

#include <string>
#include <vector>

#include "base/layout/reshard_step.h"

namespace partita::passes {

// One rank's part in a collective, or in a message, whose group is its sender and its receiver. It
// waits there until its whole group has come.
struct Call {
  // Which of the program's collectives this is. Two that only look alike must not meet, since they
  // would exchange the wrong tensors without a hang.
  int id = 0;
  ReshardKind kind = ReshardKind::AllReduce;
  int group = 0;
  DType type = DType::F32;
  int64_t sent = 0;  // Elements.
  int64_t received = 0;
  int64_t source = -1;        // The rank that a permute hears from.
  bool goesWithNext = false;  // The rank posts both, and then waits for both.
};

// What every rank does, as far as other ranks can tell.
struct Schedule {
  std::vector<std::string> names;            // By id.
  std::vector<std::vector<int64_t>> groups;  // Their ranks, in the order of their slices.
  std::vector<std::vector<Call>> ranks;
};

// Plays the schedule through. Says where ranks would wait for ever or disagree, or returns an empty
// string.
std::string findScheduleFault(const Schedule& schedule);

}  // namespace partita::passes
