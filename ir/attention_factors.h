#pragma once

#include "ir/dialect.h"

namespace partita::ir {

// An attention op's factors by what they do. Together they are all of them.
struct AttentionFactors {
  Factors shared;      // Batch and heads: keys or values differ along these.
  Factors groups;      // Query heads that share their keys and values.
  Factors queries;     // Positions, ascending.
  Factors keys;        // Positions, ascending.
  Factors keyWidth;    // Summed in query . key.
  Factors valueWidth;  // Only the values and the result have these.
};

AttentionFactors factorsOf(AttentionOp op);

}  // namespace partita::ir
