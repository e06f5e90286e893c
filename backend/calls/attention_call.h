#pragma once

// A call of attention or of its gradient, before it becomes an op of the step.

#include "backend/calls/calls.h"
#include "backend/step/dialect.h"
#include "base/program/ring.h"

namespace partita::backend {

// The strides go along the batch, the heads, the groups and the positions.
struct Rows {
  Pointer at;
  Strides strides = {0, 0, 0, 0};
};

// runtime/core/step.h and backend/step/ops.td say what these mean.
struct AttentionCall {
  Size batch, heads, groups, queries, keys, keyWidth, valueWidth;
  float scale = 1, softCap = 0;
  double dropout = 0;
  bool isCausal = false;
  int64_t window = 0;
  Affine firstQuery, firstKey;
  bool biasMayBeIdle = false, biasMaySwamp = false, hasRemainders = false;
  Rows query, key, value, bias, out;
  Rows queryDocuments, keyDocuments, seeds;
  Pointer statistics;
  // Only a gradient has these.
  Rows outGradient, queryGradient, keyGradient, valueGradient;
  Pointer scratch;

  bool isGradient() const { return scratch.node != nullptr; }
};

// Becomes `writer`'s call.
void addAttentionCall(step::StepBuilder& builder, Node& writer, const AttentionCall& call);

struct AttentionRing {
  Axes group;
  RingSchedule schedule;
  bool biasHasQueries = false;
};

// The same for a rank's share of a ring. `home` has the rank's own slices, but a bias and documents
// for all keys.
void addRingCall(const Lowering& into, Node& writer, const AttentionCall& home,
                 const AttentionRing& ring);
// For a step without overlap.
void awaitRingsAtOnce(step::ProgramOp program);

}  // namespace partita::backend
