#include "ir/ops/digamma.h"

#include <cmath>
#include <numbers>

namespace partita::ir {
namespace {

// psi(x) = psi(x + 1) - 1/x, until Stirling's series is good to 2e-9.
Real digammaOfPositive(const Real& x) {
  constexpr int kSteps = 6;
  const Real far = x + kSteps;
  const Real inverse = 1 / far;
  const Real square = inverse * inverse;
  Real result = far.apply(Function::Log) - inverse * 0.5 -
                square * (1.0 / 12 - square * (1.0 / 120 - square * (1.0 / 252)));
  for (int step = kSteps - 1; step >= 0; --step) result = result - 1 / (x + step);
  return result;
}

}  // namespace

// psi(x) = psi(1 - x) - pi / tan(pi x)
Real digamma(const Real& x) {
  const Real zero = x.constant(0);
  const Term isNegative = x.isBelow(zero);
  const Real fraction = (x - x.apply(Function::Round)).where(isNegative, x.constant(0.25));
  const Real reflection = std::numbers::pi / (fraction * std::numbers::pi).apply(Function::Tan);
  return digammaOfPositive((1 - x).where(isNegative, x)) -
         x.constant(NAN).where(fraction.equals(zero), reflection).where(isNegative);
}

}  // namespace partita::ir
