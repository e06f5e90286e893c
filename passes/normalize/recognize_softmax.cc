// exp(x - max(x)) / sum(exp(x - max(x))), with or without the shift.

#include "ir/builder/unused_ops.h"
#include "passes/normalize/polynomial.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_RECOGNIZESOFTMAX
#include "passes/passes.h.inc"

namespace normalize {
namespace {

Operand withoutShift(const Operand& shifted, const Factors& axes, Shape& sizes) {
  if (functionOf(shifted.value) != Function::Sub) return shifted;
  const Form form = expand(shifted, sizes);
  return isReductionOf(form.operands[1], ir::Combiner::Max, form.operands[0], axes)
             ? form.operand(0)
             : shifted;
}

bool recognize(Operation* op) {
  Form form = Form::of(op);
  if (!form.onlyInResult().empty()) return false;
  const Operand powers = Operand::of({op->getResult(0), form.result});
  for (Value end : possibleEnds(powers.value, powers.value)) {
    Algebra algebra(form.sizes, [&](Value value) { return value == powers.value || isSum(value); });
    const int ofPowers = algebra.variableFor(powers);
    const Polynomial have = algebra.of(Operand::of({end, powers.factors}));
    const Monomial& monomial = have.begin()->first;
    if (monomial.size() != 2) continue;
    const int ofTotal = monomial.rbegin()->first;
    const Operand total = algebra.operandOf(ofTotal);
    form.axes = ir::without(powers.factors, total.factors);
    if (!isNear(have, {{Monomial{{ofPowers, 1}, {ofTotal, -1}}, 1}}) ||
        !isReductionOf(total, ir::Combiner::Sum, powers, form.axes)) {
      continue;
    }
    form.operands[0] = withoutShift(form.operand(0), form.axes, form.sizes);
    Operation* last = end.getDefiningOp();
    takeOver(last, createOp(last, ir::SoftmaxOp::getOperationName(), form, ir::dtypeOf(end)));
    return true;
  }
  return false;
}

struct RecognizeSoftmax : impl::RecognizeSoftmaxBase<RecognizeSoftmax> {
  void run(mlir::ModuleOp graph) override {
    bool hasFound = false;
    for (ir::ElementwiseOp op : ir::bodyOf(graph).getOps<ir::ElementwiseOp>()) {
      if (functionOf(op) == Function::Exp) hasFound |= recognize(op);
    }
    ir::eraseUnusedOps(graph);
    if (!hasFound) markAllAnalysesPreserved();
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes
