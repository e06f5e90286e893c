#pragma once

// Exporters spell one formula in many ways, but multiplied out they are all the same polynomial.

#include <functional>

#include "passes/normalize/form.h"

namespace partita::passes::normalize {

using Monomial = std::map<int, int>;  // Each variable's exponent, which may be negative.
using Polynomial = std::map<Monomial, double>;

// Whether the coefficients differ by no more than this share. The default allows for a few
// roundings to f32 and no more, since terms that cancel, as a value and its mean do, magnify an
// error.
bool isNear(const Polynomial& have, const Polynomial& want, double tolerance = 5e-7);

// Multiplies out float arithmetic in terms of the values that `isKey` picks. A part that has none
// of them, or that is not arithmetic, is a variable too.
class Algebra {
 public:
  Algebra(Shape& sizes, std::function<bool(Value)> isKey)
      : sizes_(sizes), isKey_(std::move(isKey)) {}

  Polynomial of(const Operand& operand);
  int variableFor(const Operand& operand);
  const Operand& operandOf(int variable) const { return variables_[variable]; }
  bool isKey(int variable) const { return isKey_(variables_[variable].value); }

 private:
  Polynomial multiplyOut(const Operand& operand, int depth);
  std::optional<Polynomial> ofArithmetic(const Operand& operand, int depth);

  Shape& sizes_;
  std::function<bool(Value)> isKey_;
  std::vector<Operand> variables_;
  int budget_ = 0;
};

bool isArithmetic(Value value);

// The nearby results of arithmetic on `value` that have the shape of `like`, furthest first. A
// formula that has `value` in it ends at one of these.
std::vector<Value> possibleEnds(Value value, Value like);

// Whether `reduced` is `x` combined over exactly `axes`.
bool isReductionOf(const ir::Term& reduced, ir::Combiner combiner, const ir::Term& x,
                   const Factors& axes);
bool isSum(Value value);

}  // namespace partita::passes::normalize
