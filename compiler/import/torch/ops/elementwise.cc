// Arithmetic, comparisons, logic and choices.

#include "compiler/import/arrays/elementwise.h"

#include <cfloat>
#include <cmath>

#include "compiler/import/torch/ops/operands.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

// Arithmetic on booleans is logic.
Array combine(Function function, const Array& a, const Array& b) {
  if (a.type == DType::Bool) {
    if (function == Function::Add || function == Function::Max) return a | b;
    if (function == Function::Mul || function == Function::Min) return a & b;
  }
  return apply(function, {a, b});
}

template <Function function>
Array unary(Call& call) {
  return apply(function, {call.tensor("self")});
}

template <Function function>
Array binary(Call& call) {
  const auto [a, b] = promotedOperands(call);
  return combine(function, a, b);
}

Array scaledBy(Call& call, const std::string& factor, const Array& x) {
  return call.real(factor, 1) == 1 ? x : combine(Function::Mul, x, call.operand(factor, x.type));
}

template <Function function>
Array addOrSubtract(Call& call) {
  const auto [a, b] = promotedOperands(call);
  return combine(function, a, scaledBy(call, "alpha", b));
}

Array subtractFrom(Call& call) {
  const auto [a, b] = promotedOperands(call);
  return b - scaledBy(call, "alpha", a);
}

template <Function function>
Array addScaled(Call& call) {
  const DType type = call.promoted({"self", "tensor1", "tensor2"});
  const auto [a, b] = operandsAs(call, type, "tensor1", "tensor2");
  return call.operand("self", type) + apply(function, {scaledBy(call, "value", a), b});
}

Array truncated(const Array& x) {
  if (!isFloat(x.type)) return x;
  return where(x < 0, apply(Function::Ceil, {x}), apply(Function::Floor, {x}));
}

// As Python's `//`. The floor of the rounded quotient would be too high for 1 // 0.1.
Array floorOfQuotient(const Array& a, const Array& b) {
  const Array rest = apply(Function::Rem, {a, b});
  const Array quotient = isFloat(a.type) ? (a - rest) / b : a / b;
  const Array isAbove = notEqual(rest, 0) & apply(Function::Xor, {rest < 0, b < 0});
  const Array floor = where(isAbove, quotient - 1, quotient);
  return isFloat(a.type) ? apply(Function::Round, {where(equal(b, 0), a / b, floor)}) : floor;
}

Array floorDivide(Call& call) {
  const auto [a, b] = promotedOperands(call);
  return floorOfQuotient(a, b);
}

Array divide(Call& call) {
  const std::string mode = call.text("rounding_mode", "");
  if (mode == "floor") return floorDivide(call);
  if (mode == "trunc") return truncated(binary<Function::Div>(call));
  if (!mode.empty()) refuse("rounds only by trunc and floor");
  const auto [a, b] = realOperands(call);
  return a / b;
}

Array reciprocal(Call& call) { return 1 / realOperand(call); }

Array square(Call& call) {
  const Array x = call.operand("self", call.type());
  return x * x;
}

Array power(Call& call) {
  const auto [base, exponent] = promotedOperands(call, "self", "exponent");
  if (call.hasTensor("exponent")) return apply(Function::Pow, {base, exponent});
  // These are much faster than a power, and so are their gradients.
  const double number = call.real("exponent");
  if (number == 1) return base;
  if (number == 2) return base * base;
  if (number == 3) return base * base * base;
  if (isFloat(base.type)) {
    if (number == 0.5) return apply(Function::Sqrt, {base});
    if (number == -0.5) return apply(Function::Rsqrt, {base});
    if (number == -1) return 1 / base;
    if (number == -2) return 1 / (base * base);
  }
  return apply(Function::Pow, {base, exponent});
}

// From the nearer end, so that the weights 0 and 1 give the ends exactly.
Array interpolate(Call& call) {
  const DType type = realType(call, {"self", "end", "weight"});
  const auto [start, end] = operandsAs(call, type, "self", "end");
  const Array weight = call.operand("weight", type);
  const Array span = end - start;
  return where(absolute(weight) < 0.5, start + weight * span, end - span * (1 - weight));
}

template <Function function>
Array rounded(Call& call) {
  const Array x = call.tensor("self");
  return isFloat(x.type) ? apply(function, {x}) : x;
}

Array roundToDecimals(Call& call) {
  const int64_t decimals = call.integer("decimals", 0);
  if (decimals == 0) return rounded<Function::Round>(call);
  const Array x = realOperand(call);
  const double unit = std::pow(10, std::fabs(static_cast<double>(decimals)));
  return decimals > 0 ? apply(Function::Round, {x * unit}) / unit
                      : apply(Function::Round, {x / unit}) * unit;
}

Array truncate(Call& call) { return truncated(call.tensor("self")); }

Array fraction(Call& call) { return call.tensor("self") - truncate(call); }

// That of NaN is 0.
Array sign(Call& call) {
  Array x = call.tensor("self");
  if (x.type == DType::Bool) return x;
  return apply(Function::Sign, {isFloat(x.type) ? replaced(x, apply(Function::IsNan, {x}), 0) : x});
}

Array signBit(Call& call) {
  const Array x = realOperand(call);
  return apply(Function::CopySign, {x.scalar(1), x}) < 0;
}

Array heaviside(Call& call) {
  const auto [x, atZero] = promotedOperands(call, "self", "values");
  return where(equal(x, 0), atZero, cast(x > 0, x.type));
}

Array itself(Call& call) { return call.tensor("self"); }

template <Function function>
Array extremeOfNumbers(Call& call) {
  const auto [a, b] = promotedOperands(call);
  Array extreme = combine(function, a, b);
  if (!isFloat(a.type)) return extreme;
  return where(apply(Function::IsNan, {b}), a, where(apply(Function::IsNan, {a}), b, extreme));
}

// An element that equals a number gets no gradient. With a tensor, the two share it.
Array clamp(Call& call) {
  const DType type = call.promoted({"self", "min", "max"});
  const Array x = call.operand("self", type);
  const auto bounded = [&](const Array& value, Function function, const std::string& bound) {
    if (!call.has(bound)) return value;
    const Array extreme = combine(function, value, call.operand(bound, type));
    return call.hasTensor(bound) || !isFloat(type) ? extreme : withUnsharedTies(extreme);
  };
  Array result = bounded(bounded(x, Function::Max, "min"), Function::Min, "max");
  if (!call.training() || !call.hasTensor("min") || !call.hasTensor("max")) return result;
  // Between equal bounds nothing is shared.
  const auto [low, high] = operandsAs(call, type, "min", "max");
  return where(equal(low, high), where(x < low, low, where(high < x, high, x)), result);
}

// A number is first made an element of the tensor's type, as PyTorch does.
Array comparand(Call& call, const std::string& name) {
  const DType type = call.promoted({"self", "other"});
  if (call.hasTensor(name)) return call.operand(name, type);
  return isFloat(type) ? cast(call.operand(name, DType::F32), type)
                       : wrapped(call.operand(name, type));
}

template <Function function, bool isMirrored = false>
Array compare(Call& call) {
  const Array a = comparand(call, "self");
  const Array b = comparand(call, "other");
  return isMirrored ? apply(function, {b, a}) : apply(function, {a, b});
}

Array finiteness(const Array& x) { return absolute(x) < HUGE_VAL; }

Array isFinite(Call& call) { return finiteness(realOperand(call)); }

template <int sign>
Array isInfinity(Call& call) {
  return equal(realOperand(call), sign * HUGE_VAL);
}

Array isClose(Call& call) {
  const auto [a, b] = realOperands(call);
  const Array error = absolute(a - b);
  const Array allowed = absolute(b * call.real("rtol", 1e-5)) + call.real("atol", 1e-8);
  Array close = equal(a, b) | (finiteness(error) & (error <= allowed));
  if (!call.flag("equal_nan", false)) return close;
  return close | (apply(Function::IsNan, {a}) & apply(Function::IsNan, {b}));
}

Array isIn(Call& call) {
  const auto [elements, sought] =
      promotedOperands(call, call.has("element") ? "element" : "elements",
                       call.has("test_element") ? "test_element" : "test_elements");
  call.ignore({"assume_unique"});
  const Array matches = equal(unsqueeze(elements, {-1}), reshape(sought, {sought.size()}));
  const Array found = reduce(Combiner::Max, matches, {elements.rank()});
  return call.flag("invert", false) ? ~found : found;
}

Array withoutSpecials(Call& call) {
  Array x = call.tensor("self");
  const double largest = x.type == DType::F16    ? 65504
                         : x.type == DType::BF16 ? 0x1.FEp127
                                                 : FLT_MAX;
  const double forNan = call.real("nan", 0);
  const double forHighest = call.real("posinf", largest);
  const double forLowest = call.real("neginf", -largest);
  if (!isFloat(x.type)) return x;
  const Array numbers = replaced(x, apply(Function::IsNan, {x}), forNan);
  return replaced(replaced(numbers, equal(x, HUGE_VAL), forHighest), equal(x, -HUGE_VAL),
                  forLowest);
}

template <Function function>
Array logical(Call& call) {
  const auto [a, b] = operandsAs(call, DType::Bool, "self", "other");
  return apply(function, {a, b});
}

Array logicalNot(Call& call) { return ~call.operand("self", DType::Bool); }

// A shift by a negative count, or by all the bits, leaves only the sign.
template <bool isLeft>
Array shift(Call& call) {
  const auto [x, places] = operandsAs(call, DType::I64, "self", "other");
  const Array factor = apply(Function::Pow, {x.scalar(2), places});
  if (isLeft) return x * factor;
  return where((places < 0) | (places > 62), -cast(x < 0, DType::I64), floorOfQuotient(x, factor));
}

Array select(Call& call) {
  const auto [then, otherwise] = promotedOperands(call);
  return where(call.operand("condition", DType::Bool), then, otherwise);
}

Array maskedFill(Call& call) {
  const Array x = call.tensor("self");
  return where(call.operand("mask", DType::Bool), call.operand("value", x.type), x);
}

}  // namespace

Translations elementwiseOps() {
  using enum Function;
  // clang-format off
  return {
      {"add", addOrSubtract<Add>}, {"sub", addOrSubtract<Sub>}, {"subtract", addOrSubtract<Sub>},
      {"rsub", subtractFrom}, {"mul", binary<Mul>}, {"multiply", binary<Mul>},
      {"div", divide}, {"divide", divide}, {"true_divide", divide}, {"floor_divide", floorDivide},
      {"remainder", binary<Mod>}, {"fmod", binary<Rem>}, {"reciprocal", reciprocal},
      {"pow", power}, {"square", square}, {"lerp", interpolate},
      {"addcmul", addScaled<Mul>}, {"addcdiv", addScaled<Div>},

      {"neg", unary<Neg>}, {"negative", unary<Neg>}, {"positive", itself},
      {"abs", unary<Abs>}, {"absolute", unary<Abs>},
      {"sign", sign}, {"sgn", sign}, {"signbit", signBit}, {"heaviside", heaviside},
      {"floor", rounded<Floor>}, {"ceil", rounded<Ceil>}, {"round", roundToDecimals},
      {"special_round", roundToDecimals}, {"trunc", truncate}, {"fix", truncate}, {"frac", fraction},

      {"maximum", binary<Max>}, {"max.other", binary<Max>}, {"fmax", extremeOfNumbers<Max>},
      {"minimum", binary<Min>}, {"min.other", binary<Min>}, {"fmin", extremeOfNumbers<Min>},
      {"clamp", clamp}, {"clip", clamp}, {"clamp_min", clamp}, {"clamp_max", clamp},

      {"eq", compare<Equal>}, {"ne", compare<NotEqual>}, {"not_equal", compare<NotEqual>},
      {"lt", compare<Less>}, {"less", compare<Less>},
      {"le", compare<LessEqual>}, {"less_equal", compare<LessEqual>},
      {"gt", compare<Less, true>}, {"greater", compare<Less, true>},
      {"ge", compare<LessEqual, true>}, {"greater_equal", compare<LessEqual, true>},
      {"isnan", ofReal<IsNan>}, {"isinf", ofReal<IsInf>}, {"isfinite", isFinite},
      {"isposinf", isInfinity<1>}, {"isneginf", isInfinity<-1>},
      {"isclose", isClose}, {"isin", isIn}, {"nan_to_num", withoutSpecials},

      {"logical_not", logicalNot}, {"logical_and", logical<And>},
      {"logical_or", logical<Or>}, {"logical_xor", logical<Xor>},
      {"bitwise_not", unary<Not>}, {"bitwise_and", binary<And>}, {"__and__", binary<And>},
      {"bitwise_or", binary<Or>}, {"__or__", binary<Or>},
      {"bitwise_xor", binary<Xor>}, {"__xor__", binary<Xor>},
      {"bitwise_left_shift", shift<true>}, {"__lshift__", shift<true>},
      {"bitwise_right_shift", shift<false>}, {"__rshift__", shift<false>},

      {"where.self", select}, {"where.Scalar", select}, {"where.ScalarSelf", select},
      {"where.ScalarOther", select}, {"masked_fill", maskedFill},
  };
  // clang-format on
}

}  // namespace partita::torch_import
