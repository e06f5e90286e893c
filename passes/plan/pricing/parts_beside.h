#pragma once

// The search's account of the products that hide an activation's collectives. It sees only the
// layouts at a collective's ends, and so takes a product to be split along all the axes left over.

#include "passes/plan/pricing/charges.h"

namespace partita::passes {

// A product with the moved value as its first operand, or as its result.
struct Neighbour {
  uint64_t rowDims = 0;  // A bit for each of the value's dimensions that counts the product's rows.
  int64_t width = 0;     // The whole size of the one that the value lacks; 0 without a product.
  bool isHalf = false;
  bool needsWhole = false;  // The weight's gradient reads what is gathered, too.
  bool isCovered = false;   // A product of the same size runs beside the collective.
  bool mayBeCut = true;
  // Of a grouped product, whose rows are then its tokens. `width` is one expert's.
  int64_t experts = 0, slots = 0;
  // The products of other ops that run beside the collective, as the width of one.
  int64_t coverWidth = 0;
  bool isFp8 = false;
};

struct Beside {
  Neighbour maker;   // Of a sum that starts the move.
  Neighbour reader;  // Of a gather that ends it.
  std::optional<int64_t> pinnedParts;

  // All that the amounts depend on.
  void describe(Shape& key) const;
};

// Gives the moves of activations their products. Without `overlaps`, only a pin cuts them.
void findNeighbours(const GraphFacts& graph, bool overlaps, std::optional<int64_t> pinnedParts,
                    StepCharges& step);

// What a gather still costs beside the reader, or a sum beside the maker. That must exist.
double exposedSecondsOf(const Beside& beside, const Shape& shape, const RouteStep& route,
                        const StepCost& cost, const CostModel& model);

}  // namespace partita::passes
