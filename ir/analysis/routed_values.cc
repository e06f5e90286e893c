#include "ir/analysis/routed_values.h"

#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita::ir {
namespace {

// Where each of `factors` stands in the tensor, if all do.
std::optional<Factors> placesOf(const Factors& factors, const Factors& tensor) {
  Factors places;
  for (const int factor : factors) {
    if (!has(tensor, factor)) return std::nullopt;
    places.push_back(static_cast<int>(llvm::find(tensor, factor) - tensor.begin()));
  }
  return places;
}

// The same pairs, in another tensor of the same op.
std::optional<RoutedValue> carried(RoutedValue routed, const Factors& from, const Factors& to) {
  std::optional<Factors> experts = placesOf(pick(from, routed.experts), to);
  std::optional<Factors> tokens = placesOf(pick(from, routed.tokens), to);
  if (!experts || !tokens) return std::nullopt;
  routed.experts = *std::move(experts);
  routed.tokens = *std::move(tokens);
  return routed;
}

bool onlyMoves(mlir::Operation* op) {
  return llvm::isa<ReshardOp, CollectiveOp, SendOp, ReceiveOp>(op);
}

mlir::Value originOfChoices(mlir::Value choices) {
  mlir::Operation* op = choices.getDefiningOp();
  auto map = llvm::dyn_cast<ElementwiseOp>(op);
  const bool isCopy = map && map.getFunction() == Function::Copy &&
                      factorMapOf(op).operands[0] == factorMapOf(op).result;
  return isCopy || onlyMoves(op) ? originOfChoices(op->getOperand(0)) : choices;
}

FactorMap mapOf(mlir::Operation* op) {
  if (llvm::isa<FactorOp>(op)) return factorMapOf(op);
  const Factors plain = firstFactors(rankOf(op->getResult(0)));
  return {std::vector(op->getNumOperands(), plain), plain};
}

// Whether a generated kernel makes each pair's part of the result from that pair's operands alone.
bool worksByPairs(mlir::Operation* op, const RoutedValue& result) {
  if (llvm::isa<AddPartsOp>(op)) return true;
  auto computed = llvm::dyn_cast<FactorOp>(op);
  const auto kinds = {KernelKind::View, KernelKind::Pointwise, KernelKind::Rowwise};
  if (!computed || !llvm::is_contained(kinds, computed.kernelKind())) return false;
  const FactorRule rule = computed.factorRule();
  return without(pick(rule.result, joined(result.experts, result.tokens)),
                 rule.ofKind(FactorKind::PassThrough))
      .empty();
}

bool isWeights(mlir::OpOperand& operand) {
  auto product = llvm::dyn_cast<GroupedDotOp>(operand.getOwner());
  return product && !product.getGivesWeights() && operand.getOperandNumber() == GroupedDotOp::kRhs;
}

// For each value that is read: the pairs outside which none of its readers looks, or nothing.
using Masks = llvm::DenseMap<mlir::Value, std::optional<RoutedValue>>;

std::optional<RoutedValue> maskOf(mlir::OpOperand& operand, const Masks& masks) {
  mlir::Operation* op = operand.getOwner();
  const size_t index = operand.getOperandNumber();
  if (auto routing = llvm::dyn_cast<RoutingOp>(op)) {
    if (index + 1 == op->getNumOperands() || isWeights(operand)) return std::nullopt;
    return routedAs(routing, factorMapOf(op).operands[index]);
  }
  if (op->getNumResults() != 1) return std::nullopt;
  const std::optional<RoutedValue> ofResult = masks.lookup(op->getResult(0));
  if (!ofResult || !(onlyMoves(op) || worksByPairs(op, *ofResult))) return std::nullopt;
  const FactorMap map = mapOf(op);
  return carried(*ofResult, map.result, map.operands[index]);
}

Masks findMasks(mlir::Block& body) {
  Masks masks;
  for (mlir::Operation& op : llvm::reverse(body)) {
    for (mlir::OpOperand& operand : op.getOpOperands()) {
      const std::optional<RoutedValue> mask = maskOf(operand, masks);
      const auto [known, isNew] = masks.try_emplace(operand.get(), mask);
      if (!isNew && known->second != mask) known->second.reset();
    }
  }
  return masks;
}

// Rows move as floats, which do not hold every integer.
bool fitsRows(mlir::Value value) {
  return isFloat(dtypeOf(value)) || dtypeOf(value) == DType::Bool;
}

bool continuesRows(mlir::Operation* op, const RoutedValue& mask, const RoutedValues& known) {
  if (!fitsRows(op->getResult(0)) || !worksByPairs(op, mask)) return false;
  const FactorMap map = mapOf(op);
  const Factors pair = pick(map.result, joined(mask.experts, mask.tokens));
  bool readsRows = false;
  for (auto [operand, factors] : llvm::zip(op->getOperands(), map.operands)) {
    if (!fitsRows(operand) && !common(factors, pair).empty()) return false;
    const RoutedValue* routed = known.of(operand);
    readsRows |= routed != nullptr && carried(mask, map.result, factors) == *routed;
  }
  return readsRows;
}

bool makesRows(mlir::Operation* op) {
  auto product = llvm::dyn_cast<GroupedDotOp>(op);
  return product ? !product.getGivesWeights() : llvm::isa<DispatchOp>(op);
}

}  // namespace

bool RoutingFactors::areIn(const Factors& tensor) const {
  return without(joined(experts, tokens), tensor).empty();
}

Routing RoutingFactors::routingAt(const Shape& sizes) const {
  return {elementCount(pick(sizes, tokens)), elementCount(pick(sizes, slots)),
          elementCount(pick(sizes, experts))};
}

RoutingFactors routingFactorsOf(RoutingOp op) {
  FactorMap map = factorMapOf(op);
  const Factors choices = std::exchange(map.operands.back(), {});
  const Factors others = joined(map.operandFactors(), map.result);
  return {sorted(axesOf(op)), common(choices, others), without(choices, others)};
}

Choices choicesOf(RoutingOp op) {
  return {originOfChoices(op.getChoices()),
          *placesOf(routingFactorsOf(op).tokens, factorMapOf(op).operands.back())};
}

Routing RoutedValue::routingAt(const Shape& shape) const {
  return {elementCount(pick(shape, tokens)), slots, elementCount(pick(shape, experts))};
}

int64_t RoutedValue::widthAt(const Shape& shape) const {
  return elementCount(pick(shape, without(firstFactors(shape.size()), joined(experts, tokens))));
}

std::optional<RoutedValue> routedAs(RoutingOp op, const Factors& tensor) {
  const RoutingFactors factors = routingFactorsOf(op);
  if (!factors.areIn(tensor)) return std::nullopt;
  return RoutedValue{choicesOf(op), *placesOf(factors.experts, tensor),
                     *placesOf(factors.tokens, tensor), plainRule(op).sizeOf(factors.slots)};
}

RoutedValues::RoutedValues(mlir::ModuleOp graph) {
  mlir::Block& body = bodyOf(graph);
  if (body.getOps<RoutingOp>().empty()) return;
  const Masks masks = findMasks(body);
  for (mlir::Operation& op : body) {
    if (op.getNumResults() != 1) continue;
    std::optional<RoutedValue> routed;
    if (makesRows(&op)) {
      routed = routedAs(llvm::cast<RoutingOp>(op), factorMapOf(&op).result);
    } else if (const std::optional<RoutedValue> mask = masks.lookup(op.getResult(0));
               mask && continuesRows(&op, *mask, *this)) {
      routed = mask;
    }
    if (routed) routed_[op.getResult(0)] = *std::move(routed);
  }
}

const RoutedValue* RoutedValues::of(mlir::Value value) const {
  const auto found = routed_.find(value);
  return found == routed_.end() ? nullptr : &found->second;
}

}  // namespace partita::ir
