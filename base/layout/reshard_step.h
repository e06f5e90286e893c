#pragma once

#include <optional>

#include "base/layout/layout.h"

namespace partita {

// Slice is local; the rest are collectives. Send goes to another stage of a pipeline, so plans list
// it but no reshard has it as a step.
enum class ReshardKind { Slice, AllReduce, AllGather, ReduceScatter, AllToAll, Permute, Send };

const char* nameOf(ReshardKind kind);  // "all-reduce"

// One move between two layouts of a tensor.
struct ReshardStep {
  ReshardKind kind = ReshardKind::Slice;
  Axes group;        // The ranks that take part. For a permute, in the source's order.
  Axes targetGroup;  // For a permute: the same axes in the target's order.
  int fromDim = -1;  // Loses `group` as its last axes: all-gather and all-to-all.
  int toDim = -1;    // Gains them: reduce-scatter and all-to-all.
};

// The single step of this kind that turns `from` into `to`, if there is one.
std::optional<ReshardStep> describeStep(ReshardKind kind, const Mesh& mesh, const Layout& from,
                                        const Layout& to);

}  // namespace partita
