#include "compiler/import/arrays/elementwise.h"

#include "ir/dialect/annotations.h"
#include "ir/dialect/functions.h"

namespace partita::arrays {

Array withoutGradient(const Array& x) {
  if (x.isEmpty() || !isFloat(x.type)) return x;
  Array copy = apply(Function::Copy, {x});
  ir::detach(copy.value.getDefiningOp());
  return copy;
}

Array withSlope(const Array& value, const Array& x, const Array& slope) {
  return value + (x - withoutGradient(x)) * withoutGradient(slope);
}

Array withUnsharedTies(const Array& extreme) {
  if (extreme.isEmpty()) return extreme;
  mlir::Operation* op = extreme.value.getDefiningOp();
  op->setAttr(ir::kUnsharedTiesAttr, mlir::UnitAttr::get(op->getContext()));
  return extreme;
}

Array atLeast(const Array& x, double bound) {
  return withUnsharedTies(apply(Function::Max, {x, x.scalar(bound)}));
}

Array atMost(const Array& x, double bound) {
  return withUnsharedTies(apply(Function::Min, {x, x.scalar(bound)}));
}

Array leaky(const Array& x, const Array& slope) { return where(x > 0, x, x * slope); }

Array exponentialUnit(const Array& x, double alpha, const Array& exponent) {
  const Array isPositive = x > 0;
  // A power that overflows would make the gradient NaN, even where it is not chosen.
  const Array power = apply(Function::Exp, {replaced(exponent, isPositive, 0)});
  return where(isPositive, x, (power - 1) * alpha);
}

Array ramp(const Array& x, double slope, double offset) {
  return apply(Function::Relu, {atMost(x * slope + offset, 1)});
}

Array mish(const Array& x) { return x * apply(Function::Tanh, {apply(Function::Softplus, {x})}); }

Array logAddExp(const Array& a, const Array& b) {
  // The difference of equal infinities is NaN.
  const Array distance = absolute(replaced(a - b, equal(a, b), 0));
  return apply(Function::Max, {a, b}) + apply(Function::Softplus, {-distance});
}

Array timesLog(const Array& x, const Array& y, Function logarithm) {
  const double pole = logarithm == Function::Log ? 0 : -1;
  const Array isUndefined = equal(x, 0) & ((y <= pole) | apply(Function::IsInf, {y}));
  return x * apply(logarithm, {replaced(y, isUndefined, pole + 1)});
}

}  // namespace partita::arrays
