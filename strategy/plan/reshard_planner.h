#pragma once

#include <vector>

#include "base/layout/reshard_step.h"

namespace partita {

struct ReshardMove {
  ReshardKind kind = ReshardKind::Slice;
  Layout result;
};

// The moves from one layout to another that is not partial; none if they are the same. Each is one
// step that describeStep accepts. Costing and lowering both use it.
std::vector<ReshardMove> planReshard(const Mesh& mesh, const Layout& from, const Layout& to);

}  // namespace partita
