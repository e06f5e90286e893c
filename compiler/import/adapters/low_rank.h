#pragma once

#include "base/checkpoints/adapter_record.h"
#include "compiler/import/adapters/layers.h"
#include "ir/builder/builder.h"

namespace partita::adapters {

// Builds in the middle of a graph.
class Inserter : public ir::Builder {
 public:
  using Builder::Builder;
  void goAfter(mlir::Operation* op) { builder_.setInsertionPointAfter(op); }
};

struct LowRank {
  std::string name;  // Its ops' names start with this.
  ir::ParameterOp a, b;
  int64_t rank;
  double dropout;
  LowRankUpdate update;
};

// Makes each of the layer's readers give what it would with the update added to its weight. That
// takes two thin products, and the sum of the weights is never made.
void addLowRank(Inserter& builder, const Layer& layer, const LowRank& lowRank);

}  // namespace partita::adapters
