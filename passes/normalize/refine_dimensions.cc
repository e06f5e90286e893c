// Drops dimensions of size 1 and cuts the others into factors, all through the graph. Every value
// keeps its elements and their order.

#include "ir/builder/unused_ops.h"
#include "passes/normalize/dimension_cuts.h"
#include "passes/normalize/form.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_REFINEDIMENSIONS
#include "passes/passes.h.inc"

namespace normalize {
namespace {

// Whether the op is a reshape that leaves the elements in their order.
bool keepsOrder(Value value) {
  auto reshape = madeBy<ir::ReshapeOp>(value);
  if (!reshape) return false;
  const ir::FactorMap map = ir::factorMapOf(reshape);
  return map.operands[0] == map.onlyInOperand(0) && map.result == map.onlyInResult();
}

// The shape between two reshapes means nothing, and its cuts could only get in the way.
void joinReshapes(mlir::ModuleOp graph) {
  for (ir::ReshapeOp reshape : ir::bodyOf(graph).getOps<ir::ReshapeOp>()) {
    const Value middle = reshape->getOperand(0);
    if (!keepsOrder(middle) || !keepsOrder(reshape)) continue;
    const Value source = middle.getDefiningOp()->getOperand(0);
    Form form;
    form.add(Operand::of({source, addFactors(form.sizes, ir::shapeOf(source))}));
    form.result = addFactors(form.sizes, ir::shapeOf(reshape));
    form.store(reshape);
  }
}

void passThrough(Form& form, size_t operand, int own, int inResult) {
  std::ranges::replace(form.operands[operand].factors, own, inResult);
  if (operand >= form.declared.size()) return;
  for (Factors& dim : form.declared[operand]) std::ranges::replace(dim, own, inResult);
}

// Factors that lie at the same stride on both sides are the same.
void narrowReshape(Form& form) {
  std::map<std::pair<int64_t, int64_t>, int> inResult;
  const Factors made = form.onlyInResult();
  for (auto [factor, stride] : llvm::zip(made, rowMajorStrides(ir::pick(form.sizes, made)))) {
    inResult[{stride, form.sizes[factor]}] = factor;
  }
  const Factors own = form.onlyInOperand(0);
  for (auto [factor, stride] : llvm::zip(own, rowMajorStrides(ir::pick(form.sizes, own)))) {
    const auto same = inResult.find({stride, form.sizes[factor]});
    if (same != inResult.end()) passThrough(form, 0, factor, same->second);
  }
}

// Passes through the innermost factors that every side has, and returns what is left of `start`.
int64_t narrowInner(Form& form, int64_t start) {
  for (Factors made = form.onlyInResult(); !made.empty(); made.pop_back()) {
    const int64_t size = form.sizes[made.back()];
    Factors innermost;
    for (size_t operand = 0; operand < form.operands.size(); ++operand) {
      const Factors own = form.onlyInOperand(operand);
      if (own.empty() || form.sizes[own.back()] != size) return start;
      innermost.push_back(own.back());
    }
    if (start % size != 0) return start;
    start /= size;
    for (auto [operand, own] : llvm::enumerate(innermost)) {
      passThrough(form, operand, own, made.back());
    }
  }
  return start;
}

// Every other element of [n, 2] is one element of each of its n rows.
void narrowOuter(Form& form) {
  for (auto [own, made] : llvm::zip(form.onlyInOperand(0), form.onlyInResult())) {
    if (form.sizes[own] != form.sizes[made]) return;
    passThrough(form, 0, own, made);
  }
}

void narrowSlice(ir::SliceOp slice, Form& form) {
  const auto step = static_cast<int64_t>(slice.getStep());
  const int64_t size = sizeOf(form.onlyInOperand(0), form.sizes);
  if (step == 1) {
    slice.setStart(narrowInner(form, slice.getStart()));
  } else if (step > 1 && size % step == 0 &&
             size / step == sizeOf(form.onlyInResult(), form.sizes)) {
    narrowOuter(form);
  }
  if (form.onlyInResult().empty()) slice.setStep(1);
}

void refineRearranging(Operation* op, Form& form) {
  auto slice = llvm::dyn_cast<ir::SliceOp>(op);
  const int64_t count = sizeOf(form.onlyInResult(), form.sizes);
  const bool movesAll = count == sizeOf(form.onlyInOperand(0), form.sizes) &&
                        (!slice || slice.getStep() == 1 || count == 1);
  if (!movesAll) {
    if (slice) {
      narrowSlice(slice, form);
    } else {
      narrowInner(form, 0);
    }
    form.store(op);
    return;
  }
  narrowReshape(form);
  const DType type = ir::dtypeOf(op->getResult(0));
  if (form.operands[0].factors == form.result && type == ir::dtypeOf(op->getOperand(0)) &&
      !isPinned(op)) {
    op->getResult(0).replaceAllUsesWith(op->getOperand(0));
  } else if (form.onlyInResult().empty()) {
    const bool isCopy = type == ir::dtypeOf(op->getOperand(0));
    takeOver(op, createElementwise(op, isCopy ? Function::Copy : Function::Cast, form, type));
  } else {
    takeOver(op, createOp(op, ir::ReshapeOp::getOperationName(), form, type));
  }
  op->erase();
}

void refineSource(Operation* op, const Shape& shape) {
  Value value = op->getResult(0);
  const mlir::RankedTensorType type = ir::tensorType(op->getContext(), ir::dtypeOf(value), shape);
  value.setType(type);
  if (auto constant = llvm::dyn_cast<ir::ConstantOp>(op)) {
    constant.setValueAttr(llvm::cast<mlir::DenseElementsAttr>(constant.getValue()).reshape(type));
  }
}

struct RefineDimensions : impl::RefineDimensionsBase<RefineDimensions> {
  void run(mlir::ModuleOp graph) override {
    joinReshapes(graph);
    ir::eraseUnusedOps(graph);
    const ir::DimensionClasses classes(graph);
    const std::vector<Shape> factorsOf = chooseFactors(graph, classes);

    // Backwards, so that an op's operands still have the shapes that its letters describe.
    for (Operation& op : llvm::make_early_inc_range(llvm::reverse(ir::bodyOf(graph)))) {
      if (op.getNumResults() == 0) continue;
      Shape sizes;
      if (op.getNumOperands() == 0) {
        for (int dimension : classes.ofValue(op.getResult(0)))
          addFactors(sizes, factorsOf[dimension]);
        refineSource(&op, sizes);
        continue;
      }
      std::vector<Factors> pieces;
      for (int dimension : classes.ofFactors(&op)) {
        pieces.push_back(addFactors(sizes, factorsOf[dimension]));
      }
      const auto isUncut = [](const Factors& factors) { return factors.size() == 1; };
      if (llvm::all_of(pieces, isUncut) && !isRearranging(&op)) continue;
      Form form = Form::of(&op);
      form.substitute(pieces);
      form.sizes = std::move(sizes);
      if (isRearranging(&op)) {
        refineRearranging(&op, form);
      } else {
        form.store(&op);
      }
    }
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes
