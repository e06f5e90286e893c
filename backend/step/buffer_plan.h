#pragma once

#include "backend/step/schedule.h"

namespace partita::backend {

constexpr int64_t kBufferAlignment = 256;

// What a buffer's offset counts from.
enum class Region {
  Weights,
  Activations,
  Slot,      // A microbatch's, in a chunk: what it was sent, and what its backward piece reads.
  Returned,  // The gradients that the next chunk sent for a microbatch.
};

struct Place {
  Region region = Region::Activations;
  int64_t offset = 0;  // In bytes.
};

// All lie in the activations. The first two start with the messages that arrive.
struct ChunkBuffers {
  MessageBuffer slot, returned;
  MessageBuffer forwardOut, backwardOut;
};

// Where each node that a stage stores lies: weights in one arena, and all else in another, in
// which buffers whose lives do not overlap share memory. It is the same on each of its ranks.
struct BufferPlan {
  llvm::DenseMap<const Node*, Place> places;
  std::vector<const Node*> inputs, weights;
  llvm::DenseMap<const Node*, const Node*> jointOf;  // Of weights whose rows are interleaved.
  std::vector<ChunkBuffers> chunks;  // The stage's own, in order; none without a pipeline.
  llvm::DenseSet<const Node*> overwriters;
  int64_t weightBytes = 0;
  int64_t activationBytes = 0;
  int64_t livePeakBytes = 0;

  int64_t offsetOf(const Node* node) const { return places.at(node).offset; }
};

// One a stage.
std::vector<BufferPlan> planBuffers(const Stages& stages, const Schedule& schedule, bool trains);

}  // namespace partita::backend
