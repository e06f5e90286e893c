#pragma once

#include "ir/builder/real.h"

namespace partita::ir {

// The slope of the gamma function's logarithm, in ops that have gradients of their own.
Real digamma(const Real& x);

}  // namespace partita::ir
