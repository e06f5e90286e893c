// One sweep in which each op reads through copies, drops what changes nothing, and merges with an
// equal op before it. An op computes its result no larger than it must, and in its operand's order;
// a copy makes up the difference, and the op's readers absorb that in their turn.

#include "ir/builder/unused_ops.h"
#include "ir/dialect/functions.h"
#include "passes/normalize/absorb_copies.h"
#include "passes/normalize/identities.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_SIMPLIFY
#include "passes/passes.h.inc"

namespace normalize {
namespace {

// Larger constants are data, and not worth searching for repeats.
constexpr int64_t kMostSearched = 1 << 20;

// The dimensions along which a tensor's elements differ.
Factors varyingDimensions(const ir::Tensor& tensor) {
  const Shape strides = rowMajorStrides(tensor.shape);
  const auto bits = [&](int64_t at) { return std::bit_cast<int64_t>(tensor.values[at]); };
  Factors varying;
  for (auto [dim, size, stride] : llvm::enumerate(tensor.shape, strides)) {
    for (int64_t at = stride; at < tensor.size(); ++at) {
      if (at / stride % size == 0 || bits(at) == bits(at - stride)) continue;
      varying.push_back(dim);
      break;
    }
  }
  return varying;
}

class Simplifier {
 public:
  void visit(Operation* op) {
    if (auto constant = llvm::dyn_cast<ir::ConstantOp>(op)) {
      visitConstant(constant);
    } else if (llvm::isa<ir::FactorOp>(op)) {
      visitFactorOp(op);
    } else if (llvm::isa<ir::IotaOp>(op)) {
      merge(op);
    }
  }

 private:
  void visitConstant(ir::ConstantOp constant) {
    if (merge(constant) != constant.getResult()) return;
    Form form;
    form.result = addFactors(form.sizes, ir::shapeOf(constant));
    if (form.result.empty()) return;
    Factors varying;
    Value smaller;
    if (constant.getValue().isSplat()) {
      auto values = llvm::cast<mlir::DenseElementsAttr>(constant.getValue());
      const auto type = ir::tensorType(constant.getContext(), ir::dtypeOf(constant), {});
      mlir::OpBuilder builder(constant);
      smaller = ir::ConstantOp::create(builder, constant.getLoc(), type, values.resizeSplat(type));
    } else {
      if (form.result.size() == 1 || sizeOf(constant) > kMostSearched) return;
      const ir::Tensor whole = ir::toTensor(constant);
      varying = varyingDimensions(whole);
      if (varying == form.result) return;
      Box box = wholeBox(whole.shape);
      for (int dim : ir::without(form.result, varying)) box[dim].end = 1;
      ir::Tensor part = whole.slice(box);
      part.shape = ir::pick(whole.shape, varying);
      smaller = createConstant(constant, part);
    }
    form.add(Operand::of({merge(smaller.getDefiningOp()), varying}));
    const Value copy =
        createElementwise(constant, Function::Copy, form, ir::dtypeOf(constant))->getResult(0);
    constant.getResult().replaceAllUsesWith(copy);
    known_[keyOf(constant)] = copy;
  }

  void visitFactorOp(Operation* op) {
    Form form = Form::of(op);
    const bool makesFactors = isRearranging(op) || isOfKind(op, ir::KernelKind::Own);
    const Factors made = makesFactors ? form.onlyInResult() : Factors{};
    bool isChanged = absorbCopies(op, form);
    if (const std::optional<Function> function = findSimplerFunction(op, form)) {
      Operation* simpler = createElementwise(op, *function, form, ir::dtypeOf(op->getResult(0)));
      takeOver(op, simpler);
      visitFactorOp(simpler);
      return;
    }
    if (auto attention = llvm::dyn_cast<ir::AttentionOp>(op)) {
      for (const auto rewriteMask : {simplifyMask, putKeysLast}) {
        if (!rewriteMask(attention, form)) continue;
        isChanged = true;
        if (form.operands.size() <= ir::AttentionOp::kMask) break;
        form.operands[ir::AttentionOp::kMask].value =
            merge(form.operands[ir::AttentionOp::kMask].value.getDefiningOp());
      }
    }

    auto elementwise = llvm::dyn_cast<ir::ElementwiseOp>(op);
    if (elementwise && elementwise.getFunction() == Function::Copy) {
      if (form.operands[0].factors == form.result && !isPinned(op)) {
        op->getResult(0).replaceAllUsesWith(form.operands[0].value);
        return;
      }
    } else if (Factors natural = naturalResult(op, form, made); natural != form.result) {
      computeAs(op, form, std::move(natural));
      return;
    }
    if (isChanged) form.store(op);
    merge(op);
  }

  // Has the op make `natural`, and a copy of that stand in for its old result.
  void computeAs(Operation* op, Form& form, Factors natural) {
    const Value result = op->getResult(0);
    Form copyForm{.result = form.result, .sizes = form.sizes};
    copyForm.add(Operand::of({result, natural}));
    Operation* copy = createElementwise(op, Function::Copy, copyForm, ir::dtypeOf(result));
    copy->moveAfter(op);
    op->getResult(0).replaceAllUsesExcept(copy->getResult(0), copy);
    form.result = std::move(natural);
    form.store(op);
    merge(op);
    merge(copy);
  }

  // What decides an op's result, as uniqued pointers.
  using Key = std::vector<const void*>;

  static Key keyOf(Operation* op) {
    Key key{op->getName().getAsOpaquePointer(), op->getResult(0).getType().getAsOpaquePointer()};
    for (Value operand : op->getOperands()) key.push_back(operand.getAsOpaquePointer());
    key.push_back(op->getDiscardableAttr(ir::kUnsharedTiesAttr).getAsOpaquePointer());
    auto elementwise = llvm::dyn_cast<ir::ElementwiseOp>(op);
    if (!elementwise) {
      key.push_back(op->getPropertiesAsAttribute().getAsOpaquePointer());
      return key;
    }
    // Its letters could be any.
    const ir::FactorMap map = ir::factorMapOf(op);
    llvm::SmallVector<int32_t> places;
    for (const Factors& operand : map.operands) {
      for (int factor : operand)
        places.push_back(llvm::find(map.result, factor) - map.result.begin());
    }
    key.push_back(elementwise.getFunctionAttr().getAsOpaquePointer());
    key.push_back(mlir::DenseI32ArrayAttr::get(op->getContext(), places).getAsOpaquePointer());
    return key;
  }

  // Sends the op's readers to an equal op, and returns the value that they read. Products stay
  // apart, since a user may pin each by its name.
  Value merge(Operation* op) {
    Value result = op->getResult(0);
    if (llvm::isa<ir::ProductOp, ir::GivenOp>(op) || isPinned(op)) {
      return result;
    }
    const Value first = known_.try_emplace(keyOf(op), result).first->second;
    if (first != result) result.replaceAllUsesWith(first);
    return first;
  }

  std::map<Key, Value> known_;
};

struct Simplify : impl::SimplifyBase<Simplify> {
  void run(mlir::ModuleOp graph) override {
    Simplifier simplifier;
    for (Operation& op : llvm::make_early_inc_range(ir::bodyOf(graph))) simplifier.visit(&op);
    ir::eraseUnusedOps(graph);
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes
