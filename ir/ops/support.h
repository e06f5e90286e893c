#pragma once

// What every op's file uses.

#include <cmath>

#include "base/error.h"
#include "ir/annotations.h"
#include "ir/term_builder.h"
#include "ir/types.h"
#include "ir/verifier.h"

namespace partita::ir {

// An operand may have factors of size 1 that the result lacks. Splitting one would leave some ranks
// a result to make and nothing to make it from.
inline FactorRule withDroppedFactorsWhole(FactorRule rule) {
  return rule.mark(without(rule.operandFactors(), rule.result), FactorKind::Whole);
}

}  // namespace partita::ir
