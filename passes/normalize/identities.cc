#include "passes/normalize/identities.h"

namespace partita::passes::normalize {
namespace {

// Whether every value of `from` is one of `to`.
bool isExact(DType from, DType to) {
  return from == DType::Bool || (from == DType::I32 && to == DType::I64) ||
         (isFloat(from) && to == DType::F32);
}

// The operand that the result equals, if there is one.
std::optional<size_t> findDecidingOperand(Function function, const Form& form) {
  const auto is = [&](size_t index, double number) {
    return isSplat(form.operands[index].value, number);
  };
  const auto besideNeutral = [&](double neutral) -> std::optional<size_t> {
    if (is(1, neutral)) return 0;
    return is(0, neutral) ? std::optional<size_t>(1) : std::nullopt;
  };
  switch (function) {
    case Function::Add:
      return besideNeutral(0);
    case Function::Mul:
      return besideNeutral(1);
    case Function::Sub:
    case Function::Div:
    case Function::Pow:
      return is(1, function == Function::Sub ? 0 : 1) ? std::optional<size_t>(0) : std::nullopt;
    case Function::And:
    case Function::Or: {
      if (ir::dtypeOf(form.operands[0].value) != DType::Bool) return std::nullopt;
      const double neutral = function == Function::And ? 1 : 0;
      if (const auto other = besideNeutral(1 - neutral)) return 1 - *other;
      return besideNeutral(neutral);
    }
    case Function::Select:
      if (is(0, 1) || form.operand(1).isSameAs(form.operands[2])) return 1;
      return is(0, 0) ? std::optional<size_t>(2) : std::nullopt;
    default:
      return std::nullopt;
  }
}

// Replaces the only operand by that of the op which makes it.
void skipProducer(Form& form) {
  form.operands[0] = expand(form.operands[0], form.sizes).operands[0];
}

// Whether the op's result is its first operand, converted, once `form` has been changed.
bool narrowElementwise(Function function, Form& form) {
  const Value first = form.operands[0].value;
  if (function == Function::Not && functionOf(first) == Function::Not) {
    skipProducer(form);
    return true;
  }
  if (function == Function::Cast && functionOf(first) == Function::Cast &&
      isExact(ir::dtypeOf(first.getDefiningOp()->getOperand(0)), ir::dtypeOf(first))) {
    skipProducer(form);
    return true;
  }
  const std::optional<size_t> deciding = findDecidingOperand(function, form);
  if (deciding) form.keepOnly(*deciding);
  return deciding.has_value();
}

// A slice that takes one of the single elements that a concat joined.
bool undoConcat(ir::SliceOp slice, Form& form) {
  if (!madeBy<ir::ConcatOp>(form.operands[0].value) || !form.onlyInResult().empty()) return false;
  const Factors own = form.onlyInOperand(0);
  const Form joined = expand(form.operands[0], form.sizes);
  if (own.size() != 1 || joined.onlyInResult() != own ||
      form.sizes[own[0]] != joined.operands.size()) {
    return false;
  }
  const ir::Term& taken = joined.operands[slice.getStart()];
  if (ir::dtypeOf(taken.value) != ir::dtypeOf(form.operands[0].value)) return false;
  form.operands[0] = taken;
  return true;
}

bool narrowRearranging(Operation* op, Form& form) {
  const Operand first = form.operand(0);
  if (sizeOf(form.onlyInOperand(0), form.sizes) == 1 &&
      llvm::all_of(form.operands, [&](const ir::Term& term) { return first.isSameAs(term); })) {
    form.keepOnly(0);
    return true;
  }
  auto slice = llvm::dyn_cast<ir::SliceOp>(op);
  return slice && undoConcat(slice, form);
}

// Where an added mask is 0, if it is -inf everywhere else. A finite one is not as good: a row that
// has no 0 then sees all its keys.
std::optional<ir::Term> findKept(Operation* op, const ir::Term& mask, Shape& sizes) {
  if (functionOf(mask.value) != Function::Select) return std::nullopt;
  const std::vector<ir::Term> parts = expand(mask, sizes).operands;
  if (isSplat(parts[1].value, 0) && isSplat(parts[2].value, -HUGE_VAL)) return parts[0];
  if (!isSplat(parts[2].value, 0) || !isSplat(parts[1].value, -HUGE_VAL)) return std::nullopt;
  if (functionOf(parts[0].value) == Function::Not) return expand(parts[0], sizes).operands[0];
  return apply(op, Function::Not, {parts[0]}, sizes, DType::Bool);
}

}  // namespace

std::optional<Function> findSimplerFunction(Operation* op, Form& form) {
  if (llvm::isa<ir::DotOp>(op) && ir::without(form.operandFactors(), form.result).empty()) {
    return Function::Mul;
  }
  auto elementwise = llvm::dyn_cast<ir::ElementwiseOp>(op);
  const bool isNarrowed =
      isRearranging(op)
          ? narrowRearranging(op, form)
          : elementwise && !isPinned(op) && narrowElementwise(elementwise.getFunction(), form);
  const bool keepsType = ir::dtypeOf(form.operands[0].value) == ir::dtypeOf(op->getResult(0));
  if (isNarrowed) return keepsType ? Function::Copy : Function::Cast;
  const bool isCast = elementwise && elementwise.getFunction() == Function::Cast;
  return isCast && keepsType ? std::optional(Function::Copy) : std::nullopt;
}

bool simplifyMask(ir::AttentionOp op, Form& form) {
  if (form.operands.size() <= ir::AttentionOp::kMask) return false;
  ir::Term& mask = form.operands[ir::AttentionOp::kMask];
  const bool isAdded = isFloat(ir::dtypeOf(mask.value));
  if (isSplat(mask.value, isAdded ? 0 : 1) && !isPinned(op) && !op.getSinks() && !op.getPacked()) {
    form.operands.pop_back();
    form.declared.resize(std::min<size_t>(form.declared.size(), 3));
    return true;
  }
  const std::optional<ir::Term> kept = isAdded ? findKept(op, mask, form.sizes) : std::nullopt;
  if (kept) mask = *kept;
  return kept.has_value();
}

}  // namespace partita::passes::normalize
