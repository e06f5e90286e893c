#pragma once

// A product and the collective beside it can run in parts along the product's rows, so that one
// part travels while another is multiplied.

#include <algorithm>
#include <optional>

#include "backend/graph/work.h"
#include "base/layout/reshard_step.h"

namespace partita::backend {

// All that the count of parts depends on. The step and the planner both fill it in.
struct ProductPair {
  ReshardKind kind = ReshardKind::AllReduce;  // A gather comes before the product, a sum after.
  Axes group;
  int64_t members = 1;
  int64_t bytes = 0;  // The larger of one rank's input and output.
  Work product;       // Several that share the collective count as one.

  // The rows lie in so many slabs, each of which can travel alone. If the group shares out each
  // slab's rows, a member's piece of `pieceRows` can be cut further; else that is 0.
  int64_t slabs = 1, pieceRows = 0;
  bool isEven = true;
  bool isStaged = false;    // In one part, it goes through a staging buffer.
  bool needsWhole = false;  // Other statements read what is gathered, too.
  // Work that does not depend on the collective, and that the step runs beside it.
  std::optional<Work> cover;

  // An exchange with experts is cut along the width that travels, since the rows are known only on
  // the device. Its slabs are runs of that width: of k beside a gather, and of n beside a sum.
  bool cutsWidth() const { return product.kind == Work::Kind::GroupedProduct; }
  int64_t mostParts() const { return slabs * std::max<int64_t>(pieceRows, 1); }
  // Otherwise each part is some whole slabs.
  bool cutsPieces(int64_t parts) const { return pieceRows > 0 && parts > 1 && parts >= slabs; }
};

}  // namespace partita::backend
