// A marked product multiplies codes. Scales are powers of two, so it changes nothing where they are
// applied: after the product and the sum over ranks if they can be, in the kernel that reads the
// result. Otherwise they stand before the product, and the back end takes them from there.

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include "ir/builder/unused_ops.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/types.h"
#include "passes/partition/fp8_operands.h"
#include "passes/partition/layouts.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_CASTTOFP8
#include "passes/passes.h.inc"

namespace {

using ir::Fp8Role;
using ir::Term;
using mlir::Operation;

// Sums of codes outgrow f16, and bf16 holds any code times any scale.
constexpr DType kUnscaledType = DType::BF16;

std::optional<size_t> weightSideOf(Operation* product) {
  const ir::Fp8Roles roles = *ir::fp8RolesOf(product);
  const auto* weight = llvm::find(roles, Fp8Role::Weight);
  return weight == roles.end() ? std::nullopt : std::optional<size_t>(weight - roles.begin());
}

bool isGradient(Operation* product) {
  return ir::fp8RolesOf(product)->front() == Fp8Role::Gradient;
}

bool isHeldNarrow(mlir::Value value) {
  const auto weight = sourceOf(value).getDefiningOp<ir::ParameterOp>();
  return weight && ir::heldNarrowOf(weight);
}

void setType(mlir::Value value, DType type) {
  value.setType(ir::tensorType(value.getContext(), type, ir::shapeOf(value)));
}

// The sum that is the product's only reader, and that completes it.
ir::AddPartsOp sumOf(Operation* product) {
  auto sum =
      product->hasOneUse() ? llvm::dyn_cast<ir::AddPartsOp>(*product->user_begin()) : nullptr;
  return sum && ir::heldLayoutOf(sum) ? sum : nullptr;
}

// Where an operand's rows are among the dimensions of the result.
ir::Factors rowsInResult(Operation* product, size_t operand) {
  const ir::FactorMap map = ir::factorMapOf(product);
  ir::Factors dims = ir::pick(map.operands[operand], scaledDimsOf(product, operand));
  for (int& dim : dims) dim = static_cast<int>(llvm::find(map.result, dim) - map.result.begin());
  return dims;
}

class Caster {
 public:
  Caster(mlir::ModuleOp graph, std::vector<Operation*> products)
      : products_(std::move(products)), operands_(graph) {}

  void run() {
    shareWeightScales();
    shareGradientScales();
    // Moving may have changed their order, and a rounding is made before its first reader.
    mlir::Block* body = products_.front()->getBlock();
    products_.clear();
    for (Operation& op : *body) {
      if (ir::fp8RolesOf(&op)) products_.push_back(&op);
    }
    for (Operation* product : products_) {
      if (const auto sharing = sharers_.find(product); sharing != sharers_.end())
        operands_.roundTogether(sharing->second, product);
      cast(product);
    }
    for (const auto& [key, terms] : sums_) rescaleSum(terms);
    for (Operation* product : products_) product->removeDiscardableAttr(ir::kFp8Attr);
  }

 private:
  using Uses = llvm::SmallVector<mlir::OpOperand*, 3>;

  // Products whose results have the same scales, and are terms of one sum.
  struct Terms {
    llvm::SmallVector<mlir::Value> products;
    Term rowScales;           // Over the result's dimensions.
    mlir::Value weightScale;  // None for a narrow weight, which brings its own.
    DType type = DType::F32;
  };

  // With one scale for the weights that read a value, and one for their gradients' rows, a single
  // product can give that value's gradient.
  void shareWeightScales() {
    llvm::MapVector<std::pair<mlir::Value, int64_t>, Uses> byInput;
    llvm::DenseSet<mlir::Value> seen;
    for (Operation* product : products_) {
      if (isGradient(product) || !llvm::isa<ir::DotOp>(product)) continue;
      const size_t side = *weightSideOf(product);
      mlir::OpOperand& weight = product->getOpOperand(side);
      if (!weight.get().getDefiningOp<ir::ParameterOp>() || isHeldNarrow(weight.get()) ||
          !seen.insert(weight.get()).second) {
        continue;
      }
      byInput[{product->getOperand(1 - side), operands_.pieceOf(product).index}].push_back(&weight);
    }
    std::vector<std::pair<Operation*, Operation*>> late;
    for (const Uses& weights : llvm::make_second_range(byInput)) {
      Operation* first = weights.front()->getOwner();
      for (mlir::OpOperand* weight : weights) {
        Operation* parameter = weight->get().getDefiningOp();
        if (first->isBeforeInBlock(parameter)) late.emplace_back(parameter, first);
        leaders_[weight->get()] = first;
      }
      sharers_[first] = weights;
    }
    for (const auto& [parameter, reader] : late) parameter->moveBefore(reader);
  }

  void shareGradientScales() {
    llvm::MapVector<std::pair<Operation*, Operation*>, Uses> bySum;
    for (Operation* product : products_) {
      if (!isGradient(product) || !weightSideOf(product) || !sumOf(product)) continue;
      Operation* leader = leaders_.lookup(sourceOf(product->getOperand(1)));
      if (leader == nullptr) continue;
      Uses& upstreams = bySum[{sumOf(product), leader}];
      if (upstreams.empty() ||
          rowsInResult(upstreams.front()->getOwner(), 0) == rowsInResult(product, 0)) {
        upstreams.push_back(&product->getOpOperand(0));
      }
    }
    for (const auto& [key, upstreams] : bySum) {
      if (upstreams.size() < 2) continue;
      if (Operation* first = sinkBehind(upstreams, key.first)) sharers_[first] = upstreams;
    }
  }

  // Moves the products that round these gradients, with what needs their results, behind the last
  // of the gradients. All of those lie before `sum`. Returns the first such product, or null if one
  // gradient needs another's.
  static Operation* sinkBehind(const Uses& upstreams, Operation* sum) {
    llvm::SmallPtrSet<Operation*, 4> makers, unseen;
    llvm::SmallDenseSet<mlir::Value> sources;
    for (mlir::OpOperand* upstream : upstreams) {
      if (!sources.insert(sourceOf(upstream->get())).second) return nullptr;
      makers.insert(upstream->get().getDefiningOp());
      unseen.insert(sourceOf(upstream->get()).getDefiningOp());
    }
    Operation *start = sum, *last = nullptr;
    while (!unseen.empty()) {
      start = start->getPrevNode();
      if (llvm::isa<ir::PieceOp>(start)) return nullptr;
      if (last == nullptr && makers.contains(start)) last = start;
      unseen.erase(start);
    }
    const auto rounds = [&](Operation* op) {
      return ir::fp8RolesOf(op) && isGradient(op) && sources.contains(sourceOf(op->getOperand(0)));
    };
    llvm::SmallSetVector<Operation*, 16> moved;
    const auto isMoved = [&](mlir::Value value) { return moved.contains(value.getDefiningOp()); };
    for (Operation* op = start; op != last;) {
      op = op->getNextNode();
      if (!rounds(op) && llvm::none_of(op->getOperands(), isMoved)) continue;
      if (makers.contains(op)) return nullptr;
      moved.insert(op);
    }
    for (Operation* op : llvm::reverse(moved)) op->moveAfter(last);
    while (!rounds(last)) last = last->getNextNode();
    return last;
  }

  void cast(Operation* product) {
    const auto rounded = [&](size_t at) {
      const mlir::Value value = product->getOperand(at);
      return isHeldNarrow(value) ? Fp8Operand{value, nullptr} : operands_.of(product, at);
    };
    const std::array<Fp8Operand, 2> operands{rounded(0), rounded(1)};
    mlir::Value result = product->getResult(0);
    const std::optional<size_t> weight = weightSideOf(product);
    const bool staysPartial = !ownLayoutOf(product).partial.empty() && !ir::heldLayoutOf(product) &&
                              llvm::any_of(result.getUsers(), llvm::IsaPred<ir::PartsOp>);
    if (!weight || !llvm::isa<ir::DotOp>(product) || (staysPartial && !sumOf(product))) {
      const std::vector<Term> terms = ir::termsOf(product);
      Fp8Builder builder(product);
      for (auto [at, operand] : llvm::enumerate(operands)) {
        if (!operand.scales) continue;
        const ir::Factors& factors = terms[at].factors;
        const Term scales{operand.scales, ir::pick(factors, scaledDimsOf(product, at))};
        product->setOperand(at,
                            builder.rescale({operand.codes, factors}, scales, kUnscaledType).value);
      }
      return;
    }
    for (auto [at, operand] : llvm::enumerate(operands)) product->setOperand(at, operand.codes);
    const Terms terms{{result},
                      {operands[1 - *weight].scales, rowsInResult(product, 1 - *weight)},
                      operands[*weight].scales,
                      ir::dtypeOf(result)};
    if (terms.type != DType::F32) setType(result, kUnscaledType);
    if (const ir::AddPartsOp sum = sumOf(product)) {
      const auto [known, isNew] =
          sums_.try_emplace({sum, {terms.rowScales.value, terms.weightScale}}, terms);
      if (!isNew) known->second.products.push_back(result);
      return;
    }
    const mlir::Value scaled = rescaled(product, terms);
    result.replaceAllUsesExcept(scaled, scaled.getDefiningOp());
  }

  // Just after `op`, and in the layout that it holds its result in.
  static mlir::Value rescaled(Operation* op, const Terms& terms) {
    Operation* before = op->getPrevNode();
    Fp8Builder builder(op);
    const Term sums = builder.over(op->getResult(0), restingLayoutOf(op));
    const Term scales =
        terms.weightScale
            ? builder.derive(ir::Function::Mul, {terms.rowScales, {terms.weightScale, {}}})
            : terms.rowScales;
    const mlir::Value scaled = builder.rescale(sums, scales, terms.type).value;
    op->moveAfter(before);
    return scaled;
  }

  // The terms are added up, over ranks too, before they are scaled.
  static void rescaleSum(Terms terms) {
    ir::AddPartsOp sum = sumOf(terms.products.front().getDefiningOp());
    const auto addUp = [&](llvm::ArrayRef<mlir::Value> parts, mlir::Type type) {
      auto some = llvm::cast<ir::AddPartsOp>(mlir::OpBuilder(sum).clone(*sum));
      some->setOperands(parts);
      some.getResult().setType(llvm::cast<mlir::RankedTensorType>(type));
      return some;
    };
    llvm::SmallVector<mlir::Value> parts = sum.getParts();
    llvm::erase_if(parts,
                   [&](mlir::Value part) { return llvm::is_contained(terms.products, part); });
    if (!parts.empty()) parts = {addUp(parts, sum.getType())};
    terms.type = ir::dtypeOf(sum);
    const mlir::Value like = terms.type == DType::F32 ? sum : terms.products.front();
    parts.push_back(rescaled(addUp(terms.products, like.getType()), terms));
    sum->setOperands(parts);
  }

  std::vector<Operation*> products_;
  Fp8Operands operands_;
  llvm::DenseMap<Operation*, Uses> sharers_;         // What is rounded together before a product.
  llvm::DenseMap<mlir::Value, Operation*> leaders_;  // That product, for a weight.
  llvm::MapVector<std::pair<Operation*, std::pair<mlir::Value, mlir::Value>>, Terms> sums_;
};

struct CastToFp8 : impl::CastToFp8Base<CastToFp8> {
  void run(mlir::ModuleOp graph) override {
    std::vector<Operation*> products;
    for (Operation& op : ir::bodyOf(graph)) {
      if (!ir::fp8RolesOf(&op)) continue;
      // A narrow weight's scales differ along what its input's gradient sums over.
      if (isGradient(&op) && llvm::any_of(op.getOperands(), isHeldNarrow)) {
        op.removeDiscardableAttr(ir::kFp8Attr);
      } else {
        products.push_back(&op);
      }
    }
    if (products.empty()) return markAllAnalysesPreserved();
    Caster(graph, std::move(products)).run();
    ir::eraseUnusedOps(graph);
  }
};

}  // namespace
}  // namespace partita::passes
