#include "passes/normalize/absorb_copies.h"

namespace partita::passes::normalize {
namespace {

// Whether the op means the same if an operand, which is constant along `lost`, lacks them.
bool mayLack(Operation* op, const Form& form, size_t operand, const Factors& lost) {
  if (lost.empty()) return true;
  if (llvm::isa<ir::AttentionOp>(op)) {
    if (operand == ir::AttentionOp::kQuery) return false;
    if (operand == ir::AttentionOp::kMask) return true;
    return ir::without(lost, ir::common(form.result, form.operands[0].factors)).empty();
  }
  // Nothing is known of what an op's own kernel reads, and dropout draws for each element.
  if (isOfKind(op, ir::KernelKind::Own) || llvm::isa<ir::DropoutOp>(op)) return false;
  if (llvm::isa<ir::NormOp>(op)) {
    const auto hasLost = [&](const ir::Term& term) {
      return !ir::common(term.factors, lost).empty();
    };
    if (operand > 0) return true;
    if (llvm::any_of(llvm::drop_begin(form.operands), hasLost)) return false;
  }
  const Factors consumed = ir::sorted(ir::without(lost, form.result));
  // Any part of what is all the same is a broadcast too.
  if (isOfKind(op, ir::KernelKind::View) && consumed == form.onlyInOperand(0)) return true;
  return consumed.empty() && ir::common(lost, form.axes).empty();
}

// `factors` in the order of `guide`. Each that it lacks stays just before the one that followed it.
Factors orderedLike(const Factors& factors, const Factors& guide) {
  Factors ordered = ir::common(guide, factors);
  auto follower = ordered.end();
  for (int factor : llvm::reverse(factors)) {
    follower =
        ir::has(guide, factor) ? llvm::find(ordered, factor) : ordered.insert(follower, factor);
  }
  return ordered;
}

}  // namespace

bool absorbCopies(Operation* op, Form& form) {
  bool isChanged = false;
  for (size_t index = 0; index < form.operands.size(); ++index) {
    ir::Term& operand = form.operands[index];
    if (functionOf(operand.value) != Function::Copy) continue;
    const ir::Term source = expand(operand, form.sizes).operands[0];
    if (!mayLack(op, form, index, ir::without(operand.factors, source.factors))) continue;
    operand = source;
    isChanged = true;
  }
  return isChanged;
}

Factors naturalResult(Operation* op, const Form& form, const Factors& made) {
  Factors needed = ir::common(form.result, ir::joined(form.operandFactors(), made));
  if (isOfKind(op, ir::KernelKind::Product) || isOfKind(op, ir::KernelKind::Lookup) ||
      llvm::isa<ir::ConvolutionOp>(op)) {
    return needed;
  }
  if (llvm::isa<ir::PoolOp>(op)) {
    // Its windows lie where its operand's space does.
    Factors guide = form.operands[0].factors;
    const auto isSpace = [&](int factor) { return !ir::has(needed, factor); };
    guide.insert(llvm::find_if(guide, isSpace), made.begin(), made.end());
    return ir::common(guide, needed);
  }
  const auto size = [&](const ir::Term& term) { return sizeOf(term.factors, form.sizes); };
  const ir::Term& guide = llvm::isa<ir::ProductOp>(op)
                              ? form.operands[0]
                              : *std::ranges::max_element(form.operands, {}, size);
  return orderedLike(needed, guide.factors);
}

bool putKeysLast(ir::AttentionOp op, Form& form) {
  if (form.operands.size() <= ir::AttentionOp::kMask) return false;
  ir::Term& mask = form.operands[ir::AttentionOp::kMask];
  const Factors keys = ir::common(form.onlyInOperand(ir::AttentionOp::kValue), mask.factors);
  if (keys.empty() || ir::has(keys, mask.factors.back())) return false;
  const Factors positions = ir::joined(ir::common(form.axes, mask.factors), keys);
  Form copy{.sizes = form.sizes};
  copy.add(Operand::of(mask));
  copy.result =
      ir::joined(orderedLike(ir::without(mask.factors, positions), form.result), positions);
  mask = {createElementwise(op, Function::Copy, copy, ir::dtypeOf(mask.value))->getResult(0),
          copy.result};
  return true;
}

}  // namespace partita::passes::normalize
