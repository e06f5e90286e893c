#pragma once

#include <string>
#include <vector>

#include "backend/backend.h"

namespace partita::backend::step {

// One rank's part in a collective, or in a message, whose group is its sender and its receiver. It
// waits there until its whole group has come.
struct Post {
  // Which of the program's transfers this is. Two that only look alike must not meet, since they
  // would exchange the wrong tensors without a hang.
  int id = 0;
  ReshardKind kind = ReshardKind::AllReduce;
  int group = 0;
  DType type = DType::F32;
  int64_t sent = 0;  // Elements.
  int64_t received = 0;
  int64_t source = -1;        // The rank that a permute hears from.
  bool goesWithNext = false;  // The rank posts both, and then waits for both.
  Stream stream = Stream::Main;
};

// What every rank does, as far as other ranks can tell.
struct Traffic {
  std::vector<std::string> names;            // By id.
  std::vector<std::vector<int64_t>> groups;  // Their ranks, in the order of their slices.
  std::vector<std::vector<Post>> ranks;
};

// Throws an Error that says where ranks would wait for ever or disagree.
void playThrough(const Traffic& traffic);

}  // namespace partita::backend::step
