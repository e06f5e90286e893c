// Exponentials, logarithms, trigonometry and special functions.

#include <cmath>
#include <numbers>

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/torch/ops/operands.h"
#include "compiler/import/torch/ops/ops.h"
#include "ir/ops/digamma.h"

namespace partita::torch_import {
namespace {

using std::numbers::pi;

template <Function function>
Array ofReals(Call& call) {
  const auto [a, b] = realOperands(call);
  return apply(function, {a, b});
}

Array powerOfTwo(const Array& x) { return apply(Function::Pow, {x.scalar(2), x}); }

Array exp2(Call& call) { return powerOfTwo(realOperand(call)); }

Array timesPowerOfTwo(Call& call) {
  const auto [x, exponent] = realOperands(call);
  return x * powerOfTwo(exponent);
}

template <bool isBinary>
Array addInLogarithms(Call& call) {
  const auto [a, b] = realOperands(call);
  const double unit = isBinary ? std::numbers::ln2 : 1;
  return logAddExp(a * unit, b * unit) / unit;
}

template <Function logarithm>
Array timesLogarithm(Call& call) {
  const auto [x, y] = realOperands(call);
  if (!call.training()) return timesLog(x, y, logarithm);
  // Where the logarithm is not finite, a gradient of 0 must stay 0.
  const Array isBeyond = y <= (logarithm == Function::Log ? 0 : -1);
  const Array within = timesLog(x, replaced(y, isBeyond, 1), logarithm);
  return where(isBeyond, withoutGradient(timesLog(x, y, logarithm)), within);
}

Array entropy(Call& call) {
  const Array x = realOperand(call);
  return replaced(-timesLog(x, x), x < 0, -HUGE_VAL);
}

// Unlike a clamp, it passes the gradient at its bounds.
Array logit(Call& call) {
  Array x = realOperand(call);
  if (const double low = call.real("eps", -1); low >= 0) {
    x = replaced(replaced(x, x > 1 - low, 1 - low), x < low, low);
  }
  return apply(Function::Log, {x / (1 - x)});
}

// The squares are scaled so that they do not overflow.
Array hypotenuse(Call& call) {
  const auto [a, b] = realOperands(call);
  const Array longer = withoutGradient(apply(Function::Max, {absolute(a), absolute(b)}));
  const Array unit = replaced(longer, equal(longer, 0), 1);
  const Array x = a / unit;
  const Array y = b / unit;
  return replaced(apply(Function::Sqrt, {x * x + y * y}) * unit,
                  apply(Function::IsInf, {a}) | apply(Function::IsInf, {b}), HUGE_VAL);
}

Array sinc(Call& call) {
  const Array x = realOperand(call);
  const Array isZero = equal(x, 0);
  const Array angle = replaced(x, isZero, 1) * pi;
  return replaced(apply(Function::Sin, {angle}) / angle, isZero, 1);
}

Array radians(Call& call) { return realOperand(call) * (pi / 180); }

Array degrees(Call& call) { return realOperand(call) * (180 / pi); }

Array normalDistribution(Call& call) {
  return apply(Function::Erfc, {realOperand(call) * (-1 / std::numbers::sqrt2)}) * 0.5;
}

// Newton's method, from Winitzki's approximation, which is within 0.2%.
Array inverseErf(Call& call) {
  constexpr double kWinitzki = 0.147;
  constexpr int kSteps = 2;
  const Array given = realOperand(call);
  const Array y = absolute(withoutGradient(given));
  const auto slopeAt = [](const Array& x) {
    return apply(Function::Exp, {x * x}) * (std::sqrt(pi) / 2);
  };
  const Array logarithm = apply(Function::Log, {(1 - y) * (y + 1)});
  const Array middle = logarithm * 0.5 + 2 / (pi * kWinitzki);
  const Array square = apply(Function::Sqrt, {middle * middle - logarithm / kWinitzki}) - middle;
  Array x = apply(Function::Sqrt, {atLeast(square, 0)});
  for (int step = 0; step < kSteps; ++step) {
    const Array excess =
        where(y < 0.5, apply(Function::Erf, {x}) - y, (1 - y) - apply(Function::Erfc, {x}));
    x = x - excess * slopeAt(x);
  }
  const Array sign = apply(Function::Sign, {given});
  return where(equal(y, 1), sign * HUGE_VAL, withSlope(x * sign, given, slopeAt(x)));
}

Array digamma(Call& call) {
  Array x = realOperand(call);
  if (x.isEmpty()) return x;
  const ir::Term result = ir::digamma({call.builder(), ir::Builder::plain(x.value)});
  return x.with(result.value);
}

}  // namespace

Translations specialOps() {
  using enum Function;
  // clang-format off
  return {
      {"exp", ofReal<Exp>}, {"exp2", exp2}, {"special_exp2", exp2}, {"ldexp", timesPowerOfTwo},
      {"expm1", ofReal<Expm1>}, {"special_expm1", ofReal<Expm1>},
      {"log", ofReal<Log>}, {"log2", ofReal<Log2>}, {"log10", ofReal<Log10>},
      {"log1p", ofReal<Log1p>}, {"special_log1p", ofReal<Log1p>},
      {"logaddexp", addInLogarithms<false>}, {"logaddexp2", addInLogarithms<true>},
      {"xlogy", timesLogarithm<Log>}, {"special_xlogy", timesLogarithm<Log>},
      {"special_xlog1py", timesLogarithm<Log1p>}, {"special_entr", entropy},
      {"logit", logit}, {"special_logit", logit},
      {"sqrt", ofReal<Sqrt>}, {"rsqrt", ofReal<Rsqrt>}, {"hypot", hypotenuse},
      {"copysign", ofReals<CopySign>},

      {"sin", ofReal<Sin>}, {"cos", ofReal<Cos>}, {"tan", ofReal<Tan>},
      {"asin", ofReal<Asin>}, {"acos", ofReal<Acos>}, {"atan", ofReal<Atan>},
      {"arcsin", ofReal<Asin>}, {"arccos", ofReal<Acos>}, {"arctan", ofReal<Atan>},
      {"sinh", ofReal<Sinh>}, {"cosh", ofReal<Cosh>}, {"tanh", ofReal<Tanh>},
      {"asinh", ofReal<Asinh>}, {"acosh", ofReal<Acosh>}, {"atanh", ofReal<Atanh>},
      {"arcsinh", ofReal<Asinh>}, {"arccosh", ofReal<Acosh>}, {"arctanh", ofReal<Atanh>},
      {"atan2", ofReals<Atan2>}, {"arctan2", ofReals<Atan2>},
      {"sinc", sinc}, {"special_sinc", sinc}, {"deg2rad", radians}, {"rad2deg", degrees},

      {"erf", ofReal<Erf>}, {"special_erf", ofReal<Erf>},
      {"erfc", ofReal<Erfc>}, {"special_erfc", ofReal<Erfc>},
      {"erfinv", inverseErf}, {"special_erfinv", inverseErf}, {"special_ndtr", normalDistribution},
      {"lgamma", ofReal<LogGamma>}, {"special_gammaln", ofReal<LogGamma>},
      {"digamma", digamma}, {"special_digamma", digamma}, {"special_psi", digamma},
  };
  // clang-format on
}

}  // namespace partita::torch_import
