// out[i...] = function(operands, each at its own factors of i...)

#include "ir/dialect/functions.h"
#include "ir/ops/support.h"

namespace partita::ir {

FactorRule ElementwiseOp::factorRule() { return withDroppedFactorsWhole(plainRule(*this)); }

std::string ElementwiseOp::findFault(const FactorRule& rule) {
  const FunctionMeaning meaning = meaningOf(getFunction());
  std::string fault = firstFault(
      {expectOperands(*this, meaning.arity, meaning.arity),
       expectNone(rule, without(rule.operandFactors(), rule.result), "not in the result")});
  if (!fault.empty() || getFunction() == Function::Cast) return fault;

  const DType type = dtypeOf(getInputs().front());
  if (getFunction() == Function::Select) {
    if (type != DType::Bool) return concat("the condition is ", nameOf(type), ", not bool");
    return expectOneType(*this, getInputs().drop_front());
  }
  const bool isAccepted = isFloat(type)         ? meaning.onReals != nullptr
                          : type == DType::Bool ? meaning.onBooleans != nullptr
                                                : meaning.onIntegers != nullptr;
  if (!isAccepted) return concat(kindOf(*this), " does not take ", nameOf(type));
  if (getFunction() == Function::Copy && type != dtypeOf(*this)) return "a copy keeps its type";
  if (!meaning.isPredicate) return expectOneType(*this, getInputs());
  const DType other = dtypeOf(getInputs().back());
  if (type != other && !(isFloat(type) && isFloat(other))) {
    return concat("compares ", nameOf(type), " with ", nameOf(other));
  }
  return dtypeOf(*this) == DType::Bool ? "" : "the result must be bool";
}

Tensor ElementwiseOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  std::vector<std::vector<int64_t>> at;
  at.reserve(on.operands.size());
  for (size_t index = 0; index < on.operands.size(); ++index) {
    at.push_back(on.inOperand(index, on.rule.result));
  }
  const Function function = getFunction();
  const FunctionMeaning meaning = meaningOf(function);
  const Tensor& a = *on.operands.front();
  const Tensor& b = *on.operands.back();
  for (int64_t i = 0; i < out.size(); ++i) {
    if (function == Function::Select) {
      const int chosen = a.integer(at[0][i]) != 0 ? 1 : 2;
      out.set(i, on.operand(chosen).values[at[chosen][i]]);
    } else if (isFloat(a.type)) {
      out.setReal(i, meaning.onReals(a.real(at.front()[i]), b.real(at.back()[i])));
    } else {
      const auto apply = a.type == DType::Bool ? meaning.onBooleans : meaning.onIntegers;
      out.setInteger(i, apply(a.integer(at.front()[i]), b.integer(at.back()[i])));
    }
  }
  return out;
}

}  // namespace partita::ir
