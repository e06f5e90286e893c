#pragma once

#include "passes/plan/facts/graph_facts.h"

namespace partita::passes {

// The op's counts of slices, one a factor, moved from `from` devices to `to`. The splits that a
// model's size calls for change least, as does the number of devices that repeat each other's work;
// the batch takes up the difference. Ops that agreed before therefore tend to agree after.
Shape adaptCounts(const GraphFacts& graph, const OpFacts& op, const Shape& counts, int64_t from,
                  int64_t to);

}  // namespace partita::passes
