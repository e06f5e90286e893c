#include "backend/graph/view.h"

#include "backend/graph/padding.h"

namespace partita::backend {

bool isView(const Node& node) {
  if (node.kind == NodeKind::Map) return node.function == Function::Copy;
  if (node.kind == NodeKind::LocalSlice) return true;
  return node.kind == NodeKind::Slice && node.operands[0].node->type == node.type &&
         node.withoutUnits(node.ownFactors(0)).size() <= 1;
}

Index indexByFactor(const Node& node, const Index& index) {
  Index byFactor(node.dims.size());
  for (auto [factor, at] : llvm::zip(node.result, index)) byFactor[factor] = at;
  return byFactor;
}

Affine flatIndex(const Node& node, const Index& byFactor, const Factors& factors) {
  Affine flat;
  for (int factor : factors) flat = flat * node.dims[factor].size + byFactor[factor];
  return flat;
}

Index indexInOperand(const Node& view, const Index& index) {
  Index byFactor = indexByFactor(view, index);
  if (view.kind == NodeKind::LocalSlice) {
    for (auto [at, to, from] : llvm::zip(byFactor, view.dims, view.operands[0].node->shape())) {
      at = at + Affine::of(to.begin()) - Affine::of(from.begin());
    }
  } else if (view.kind == NodeKind::Slice) {
    for (int factor : view.withoutUnits(view.ownFactors(0))) {
      byFactor[factor] =
          flatIndex(view, byFactor, view.newFactors()) * view.step + Affine::of(view.start);
    }
  }
  return ir::pick(byFactor, view.operands[0].factors);
}

Index loopIndexOf(const Node& user, const Operand& operand) {
  Index index;
  for (int factor : operand.factors) {
    index.push_back(user.dims[factor].isUnit() ? Affine{} : Affine::ofLoop(factor));
  }
  return index;
}

View::View(const Node& user, const Operand& operand)
    : View(user, operand.node, loopIndexOf(user, operand)) {}

View::View(const Node& user, Node* node, Index index) : user_(&user), base_(node) {
  for (; isView(*base_) && !base_->isStored; base_ = base_->operands[0].node) {
    isPart_ |= base_->kind != NodeKind::Map;
    index = indexInOperand(*base_, index);
  }
  offset_ = base_->offsetOf(index);
  for (int factor = 0; factor < std::ssize(user.dims); ++factor) {
    const Affine stride = offset_.strideOf(factor);
    strides_.push_back(stride.terms.empty() ? 0 : stride.terms.front().size);
    offset_ = offset_.without(factor);
  }
}

bool View::isUsable() const {
  return offset_.isMultipleOf(kAlignedElements) && (!isPart_ || !base_->isGenerated());
}

std::optional<Size> View::strideOf(const Factors& factors) const {
  std::optional<Size> stride;
  for (int factor : user_->withoutUnits(factors)) {
    if (stride && *stride != strides_[factor] * user_->dims[factor].extent()) return std::nullopt;
    stride = strides_[factor];
  }
  if (stride && stride->factor < 0) return std::nullopt;
  return stride.value_or(0);
}

Factors View::inMemoryOrder(const Factors& factors) const {
  Factors order = user_->withoutUnits(factors);
  std::ranges::sort(order, {},
                    [&](int factor) { return std::pair(-strides_[factor].largest(), factor); });
  return order;
}

bool View::isDense(const Factors& order) const {
  return user_->withoutUnits(order).empty() || strideOf(order) == Size(1);
}

Pointer View::use() const {
  base_->isStored = true;
  return {base_->owner(), offset_};
}

Operand storedCopy(LocalGraph& graph, const Node& user, const Operand& operand,
                   const Factors& order) {
  return graph.addMap(user, Function::Copy, operand.node->type, {operand}, order, true);
}

void becomeView(Node& node, const Operand& source, const Dims& dims, const Factors& result) {
  node = {.type = node.type,
          .dims = dims,
          .operands = {source},
          .result = result,
          .name = node.name,
          .function = source.node->type == node.type ? Function::Copy : Function::Cast,
          .rows = source.node->rows};
}

}  // namespace partita::backend
