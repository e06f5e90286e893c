#pragma once

#include "backend/program/schedule.h"

namespace partita::backend {

// Where each stored node lies: weights in one arena, and all else in another, in which buffers
// whose lives do not overlap share memory. It is the same on every rank.
struct BufferPlan {
  llvm::DenseMap<const Node*, int64_t> offsets;  // In bytes.
  std::vector<const Node*> weights;
  int64_t weightBytes = 0;
  int64_t activationBytes = 0;
};

BufferPlan planBuffers(const LocalGraph& graph, const Schedule& schedule);

}  // namespace partita::backend
