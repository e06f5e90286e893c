#include "passes/normalize/polynomial.h"

#include <cmath>

#include "llvm/ADT/SetVector.h"

namespace partita::passes::normalize {
namespace {

// The formulas are short; these keep a long chain of arithmetic from costing more than they do.
constexpr int kMostDepth = 10;
constexpr int kMostOps = 48;
constexpr size_t kMostMonomials = 6;
constexpr size_t kMostEnds = 16;

Polynomial sum(Polynomial left, const Polynomial& right, double weight) {
  for (const auto& [monomial, coefficient] : right) left[monomial] += weight * coefficient;
  return left;
}

Polynomial product(const Polynomial& left, const Polynomial& right) {
  Polynomial result;
  for (const auto& [first, firstCoefficient] : left) {
    for (const auto& [second, secondCoefficient] : right) {
      Monomial both = first;
      for (auto [variable, exponent] : second) both[variable] += exponent;
      result[both] += firstCoefficient * secondCoefficient;
    }
  }
  return result;
}

std::optional<Polynomial> power(const Polynomial& base, std::optional<double> exponent) {
  if (exponent == 2) return product(base, base);
  if (exponent == 3) return product(product(base, base), base);
  if (exponent != -1 || base.size() != 1) return std::nullopt;
  Monomial inverse = base.begin()->first;
  for (auto& entry : inverse) entry.second = -entry.second;
  return Polynomial{{inverse, 1 / base.begin()->second}};
}

}  // namespace

bool isNear(const Polynomial& have, const Polynomial& want, double tolerance) {
  return std::ranges::equal(have, want, [&](const auto& left, const auto& right) {
    return left.first == right.first &&
           std::fabs(left.second - right.second) <= tolerance * std::fabs(right.second);
  });
}

Polynomial Algebra::of(const Operand& operand) {
  budget_ = kMostOps;
  return multiplyOut(operand, 0);
}

int Algebra::variableFor(const Operand& operand) {
  for (auto [index, known] : llvm::enumerate(variables_)) {
    if (known.isSameAs(operand)) return index;
  }
  variables_.push_back(operand);
  return variables_.size() - 1;
}

Polynomial Algebra::multiplyOut(const Operand& operand, int depth) {
  if (const std::optional<double> number = ir::splatOf(operand.value)) {
    return {{Monomial{}, *number}};
  }
  if (!isKey_(operand.value) && isArithmetic(operand.value) && depth < kMostDepth &&
      budget_-- > 0) {
    std::optional<Polynomial> result = ofArithmetic(operand, depth);
    const auto hasKey = [&](const Polynomial::value_type& term) {
      return llvm::any_of(term.first, [&](auto entry) { return isKey(entry.first); });
    };
    if (result && result->size() <= kMostMonomials && llvm::any_of(*result, hasKey)) {
      return std::move(*result);
    }
  }
  return {{Monomial{{variableFor(operand), 1}}, 1}};
}

std::optional<Polynomial> Algebra::ofArithmetic(const Operand& operand, int depth) {
  const Form form = expand(operand, sizes_);
  const auto part = [&](size_t index) { return multiplyOut(form.operand(index), depth + 1); };
  Polynomial left = part(0);
  switch (*functionOf(operand.value)) {
    case Function::Neg:
      return sum({}, left, -1);
    case Function::Add:
      return sum(left, part(1), 1);
    case Function::Sub:
      return sum(left, part(1), -1);
    case Function::Mul:
      return product(left, part(1));
    case Function::Div: {
      const std::optional<Polynomial> inverse = power(part(1), -1);
      return inverse ? std::optional(product(left, *inverse)) : std::nullopt;
    }
    case Function::Pow:
      return power(left, ir::splatOf(form.operands[1].value));
    default:
      return left;
  }
}

bool isArithmetic(Value value) {
  const std::optional<Function> function = functionOf(value);
  return function && isFloat(ir::dtypeOf(value)) &&
         isFloat(ir::dtypeOf(value.getDefiningOp()->getOperand(0))) &&
         llvm::is_contained({Function::Neg, Function::Add, Function::Sub, Function::Mul,
                             Function::Div, Function::Pow, Function::Cast},
                            *function);
}

std::vector<Value> possibleEnds(Value value, Value like) {
  llvm::SetVector<Value> reached;
  reached.insert(value);
  for (size_t next = 0; next < reached.size(); ++next) {
    for (Operation* reader : reached[next].getUsers()) {
      if (reached.size() > kMostEnds) break;
      if (reader->getNumResults() == 1 && isArithmetic(reader->getResult(0))) {
        reached.insert(reader->getResult(0));
      }
    }
  }
  std::vector<Value> ends(reached.rbegin(), reached.rend() - 1);
  std::erase_if(ends, [&](Value end) { return ir::shapeOf(end) != ir::shapeOf(like); });
  return ends;
}

bool isReductionOf(const ir::Term& reduced, ir::Combiner combiner, const ir::Term& x,
                   const Factors& axes) {
  auto reduce = madeBy<ir::ReduceOp>(reduced.value);
  if (!reduce || reduce.getCombiner() != combiner || reduce->getOperand(0) != x.value) return false;
  const ir::FactorMap map = ir::factorMapOf(reduce);
  Factors renamed(ir::kMaxFactors, -1);
  for (auto [own, given] : llvm::zip(map.operands[0], x.factors)) renamed[own] = given;
  return ir::pick(renamed, map.result) == reduced.factors &&
         areSameSet(ir::without(x.factors, reduced.factors), axes);
}

bool isSum(Value value) {
  auto reduce = madeBy<ir::ReduceOp>(value);
  return reduce && reduce.getCombiner() == ir::Combiner::Sum;
}

}  // namespace partita::passes::normalize
