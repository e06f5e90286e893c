#pragma once

// Formulas on single elements, with PyTorch's gradients at their kinks.

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

inline Array operator-(const Array& x) { return apply(Function::Neg, {x}); }
inline Array operator+(const Array& x, double number) { return plus(x, number); }
inline Array operator-(const Array& x, double number) { return plus(x, -number); }
inline Array operator-(double number, const Array& x) { return x.scalar(number) - x; }
inline Array operator*(const Array& x, double number) { return times(x, number); }
inline Array operator/(const Array& x, double number) {
  return number == 1 ? x : x / x.scalar(number);
}
inline Array operator/(double number, const Array& x) { return x.scalar(number) / x; }

inline Array operator<(const Array& x, double number) { return x < x.scalar(number); }
inline Array operator>(const Array& x, double number) { return x.scalar(number) < x; }
inline Array operator<=(const Array& x, double number) { return x <= x.scalar(number); }
inline Array equal(const Array& a, const Array& b) { return apply(Function::Equal, {a, b}); }
inline Array equal(const Array& x, double number) { return equal(x, x.scalar(number)); }
inline Array notEqual(const Array& x, double number) {
  return apply(Function::NotEqual, {x, x.scalar(number)});
}

inline Array operator~(const Array& x) { return apply(Function::Not, {x}); }
inline Array operator&(const Array& a, const Array& b) { return apply(Function::And, {a, b}); }
inline Array operator|(const Array& a, const Array& b) { return apply(Function::Or, {a, b}); }

inline Array absolute(const Array& x) { return apply(Function::Abs, {x}); }
// The replaced elements get no gradient, even if the one that arrives there is NaN.
inline Array replaced(const Array& x, const Array& condition, double number) {
  return where(condition, x.scalar(number), x);
}

// The same values, through which no gradient flows.
Array withoutGradient(const Array& x);
// `value`, whose gradient also reaches the finite `x` multiplied by `slope`.
Array withSlope(const Array& value, const Array& x, const Array& slope);
// Marks a max or a min that was just made, so that equal elements do not share its gradient.
Array withUnsharedTies(const Array& extreme);
// An element that equals the bound gets no gradient.
Array atLeast(const Array& x, double bound);
Array atMost(const Array& x, double bound);

// At 0 the gradient is the slope.
Array leaky(const Array& x, const Array& slope);
constexpr double kSeluAlpha = 1.67326319217681884765625;
constexpr double kSeluScale = 1.05070102214813232421875;
// x where it is positive, and elsewhere alpha * (exp(exponent) - 1).
Array exponentialUnit(const Array& x, double alpha, const Array& exponent);
// slope * x + offset, held between 0 and 1.
Array ramp(const Array& x, double slope, double offset);
Array mish(const Array& x);
// log(exp(a) + exp(b)), without overflow.
Array logAddExp(const Array& a, const Array& b);
// x * log(y) with `Log`, or x * log(1 + y) with `Log1p`. It is 0 where x is, unless y is NaN.
Array timesLog(const Array& x, const Array& y, Function logarithm = Function::Log);

}  // namespace partita::arrays
