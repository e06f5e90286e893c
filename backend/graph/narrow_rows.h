#pragma once

// How a rank holds its slice of a narrow weight. A split may cut a group of columns that share a
// scale, and each rank then keeps that scale with its own part of the group.

#include "backend/graph/local_graph.h"

namespace partita::backend {

// Sets `narrow` and `indexed`, if the parameter stays narrow.
void readNarrowRows(ir::ParameterOp op, Node& weight);

// If some rank's rows begin before its slice, with the rest of a group: the slice's first column.
std::optional<Size> beginWithinGroup(const Dims& columns, const NarrowRows& rows);

}  // namespace partita::backend
