#include "ir/dialect/functions.h"

#include <cmath>
#include <numbers>

namespace partita::ir {
namespace {

// Integers wrap around, and dividing by 0 gives 0.
int64_t add(int64_t a, int64_t b) { return static_cast<uint64_t>(a) + static_cast<uint64_t>(b); }
int64_t times(int64_t a, int64_t b) { return static_cast<uint64_t>(a) * static_cast<uint64_t>(b); }
int64_t negated(int64_t a) { return times(a, -1); }
int64_t quotient(int64_t a, int64_t b) { return b == 0 ? 0 : b == -1 ? negated(a) : a / b; }
int64_t remainder(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 != 0 ? base : 1) : 0;
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2, base = times(base, base)) {
    if (exponent % 2 != 0) result = times(result, base);
  }
  return result;
}

// 31 bits of SplitMix64, so that either type of integer holds them.
int64_t hashed(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return static_cast<int64_t>(bits >> 33);
}

template <class T>
T withSignOfDivisor(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

double binade(double x) {
  if (!std::isfinite(x)) return INFINITY;
  return std::fabs(x) < 0x1p-126 ? 0 : std::ldexp(1, std::ilogb(x));
}

double logGamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double geluTanh(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define REAL(value) \
  []([[maybe_unused]] double a, [[maybe_unused]] double b) -> double { return value; }
#define WHOLE(value) \
  []([[maybe_unused]] int64_t a, [[maybe_unused]] int64_t b) -> int64_t { return value; }
#define ANY(value) REAL(value), WHOLE(value), WHOLE(value)
// NOLINTEND(bugprone-macro-parentheses)

FunctionMeaning meaningOf(Function function) {
  // clang-format off
  switch (function) {
    case Function::Copy:
    case Function::Cast:      return {1, ANY(a)};
    case Function::Neg:       return {1, REAL(-a), WHOLE(negated(a))};
    case Function::Abs:       return {1, REAL(std::fabs(a)), WHOLE(a < 0 ? negated(a) : a)};
    case Function::Sign:      return {1, REAL(a > 0 ? 1 : a < 0 ? -1 : a), WHOLE((a > 0) - (a < 0))};
    case Function::Relu:      return {1, REAL(a < 0 ? 0 : a), WHOLE(a < 0 ? 0 : a)};
    case Function::Not:       return {1, nullptr, WHOLE(~a), WHOLE(!a)};
    case Function::Binade:    return {1, REAL(binade(a))};
    case Function::Exp:       return {1, REAL(std::exp(a))};
    case Function::Expm1:     return {1, REAL(std::expm1(a))};
    case Function::Log:       return {1, REAL(std::log(a))};
    case Function::Log1p:     return {1, REAL(std::log1p(a))};
    case Function::Log2:      return {1, REAL(std::log2(a))};
    case Function::Log10:     return {1, REAL(std::log10(a))};
    case Function::Sqrt:      return {1, REAL(std::sqrt(a))};
    case Function::Rsqrt:     return {1, REAL(1 / std::sqrt(a))};
    case Function::Sin:       return {1, REAL(std::sin(a))};
    case Function::Cos:       return {1, REAL(std::cos(a))};
    case Function::Tan:       return {1, REAL(std::tan(a))};
    case Function::Asin:      return {1, REAL(std::asin(a))};
    case Function::Acos:      return {1, REAL(std::acos(a))};
    case Function::Atan:      return {1, REAL(std::atan(a))};
    case Function::Sinh:      return {1, REAL(std::sinh(a))};
    case Function::Cosh:      return {1, REAL(std::cosh(a))};
    case Function::Tanh:      return {1, REAL(std::tanh(a))};
    case Function::Asinh:     return {1, REAL(std::asinh(a))};
    case Function::Acosh:     return {1, REAL(std::acosh(a))};
    case Function::Atanh:     return {1, REAL(std::atanh(a))};
    case Function::Erf:       return {1, REAL(std::erf(a))};
    case Function::Erfc:      return {1, REAL(std::erfc(a))};
    case Function::LogGamma:  return {1, REAL(logGamma(a))};
    case Function::Floor:     return {1, REAL(std::floor(a))};
    case Function::Ceil:      return {1, REAL(std::ceil(a))};
    case Function::Round:     return {1, REAL(std::nearbyint(a))};
    case Function::Sigmoid:   return {1, REAL(1 / (1 + std::exp(-a)))};
    case Function::Silu:      return {1, REAL(a / (1 + std::exp(-a)))};
    case Function::Softplus:  return {1, REAL(a > 40 ? a : std::log1p(std::exp(a)))};
    case Function::Gelu:      return {1, REAL(0.5 * a * (1 + std::erf(a / std::numbers::sqrt2)))};
    case Function::GeluTanh:  return {1, REAL(geluTanh(a))};
    case Function::IsNan:     return {1, REAL(std::isnan(a)), nullptr, nullptr, true};
    case Function::IsInf:     return {1, REAL(std::isinf(a)), nullptr, nullptr, true};
    case Function::Add:       return {2, REAL(a + b), WHOLE(add(a, b))};
    case Function::Sub:       return {2, REAL(a - b), WHOLE(add(a, negated(b)))};
    case Function::Mul:       return {2, REAL(a * b), WHOLE(times(a, b))};
    case Function::Rescale:   return {2, REAL(a * b)};
    case Function::Div:       return {2, REAL(a / b), WHOLE(quotient(a, b))};
    case Function::Pow:       return {2, REAL(std::pow(a, b)), WHOLE(power(a, b))};
    case Function::Atan2:     return {2, REAL(std::atan2(a, b))};
    case Function::CopySign:  return {2, REAL(std::copysign(a, b))};
    case Function::Max:       return {2, REAL(a > b || std::isnan(a) ? a : b), WHOLE(std::max(a, b))};
    case Function::Min:       return {2, REAL(a < b || std::isnan(a) ? a : b), WHOLE(std::min(a, b))};
    case Function::Mod:       return {2, REAL(withSignOfDivisor(std::fmod(a, b), b)),
                                      WHOLE(withSignOfDivisor(remainder(a, b), b))};
    case Function::Rem:       return {2, REAL(std::fmod(a, b)), WHOLE(remainder(a, b))};
    case Function::And:       return {2, nullptr, WHOLE(a & b), WHOLE(a & b)};
    case Function::Or:        return {2, nullptr, WHOLE(a | b), WHOLE(a | b)};
    case Function::Xor:       return {2, nullptr, WHOLE(a ^ b), WHOLE(a ^ b)};
    case Function::Hash:      return {2, nullptr, WHOLE(hashed(a, b))};
    case Function::Equal:     return {2, ANY(a == b), true};
    case Function::NotEqual:  return {2, ANY(a != b), true};
    case Function::Less:      return {2, ANY(a < b), true};
    case Function::LessEqual: return {2, ANY(a <= b), true};
    case Function::Select:    return {3, ANY(a)};
  }
  // clang-format on
  llvm_unreachable("every function has a meaning");
}

}  // namespace partita::ir
