// Finds the bias, the residual and the activation that a matrix product can apply itself, or the
// sum over microbatches that it can add to.

#include "backend/calls/narrow_weights.h"
#include "backend/calls/thin_products.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

bool isSameSet(const Factors& a, const Factors& b) { return ir::sorted(a) == ir::sorted(b); }

bool isWeight(const Node* node) {
  return node->kind == NodeKind::LocalSlice ? isWeight(node->operands[0].node)
                                            : node->kind == NodeKind::Weight;
}

// Takes `addend` as the bias or the residual if it fits either.
bool absorbAddend(Product& product, const Operand& addend, const Readers& readers) {
  const Node& dot = *product.dot;
  if (addend.node->type != dot.type) return false;
  const Factors factors = dot.withoutUnits(addend.factors);
  const Factors columns = dot.withoutUnits(ir::without(product.rhs.factors, product.lhs.factors));
  if (!product.bias && !columns.empty() && isSameSet(factors, columns) && isWeight(addend.node)) {
    product.bias = addend;
    return true;
  }
  // An addend that nothing else would store is better computed by the kernel that adds it.
  const bool isStoredAnyway =
      !addend.node->isGenerated() || isView(*addend.node) || readers.at(addend.node).size() > 1;
  if (product.residual || !isStoredAnyway || factors != dot.withoutUnits(dot.result)) return false;
  // Of two products, the deeper one has arithmetic to hide the reading behind.
  if (product.absorbed.empty() && readers.at(addend.node).size() == 1 &&
      isThinner(dot, *addend.node)) {
    return false;
  }
  product.residual = addend;
  return true;
}

bool absorb(Product& product, Node& next, const Readers& readers) {
  if (next.kind == NodeKind::Accumulate && product.absorbed.empty()) {
    product.absorbed.push_back(std::exchange(product.last, &next));
    return product.accumulates = true;
  }
  if (next.kind != NodeKind::Map || next.type != product.dot->type || next.seat.joint != nullptr) {
    return false;
  }
  // Codes may be widened for the product, to bf16, and that gives no f16.
  if (isFp8(product.lhs.node->type) && next.type == DType::F16) return false;
  const size_t own = next.operands[0].node == product.last ? 0 : 1;
  const Factors& ownFactors = next.operands[own].factors;
  if (ownFactors.size() != next.dims.size() || !isSameSet(ownFactors, next.result)) return false;
  Factors inDot(next.dims.size());
  for (auto [factor, ofDot] : llvm::zip(ownFactors, product.result)) inDot[factor] = ofDot;

  if (next.function == Function::Relu || next.function == Function::GeluTanh) {
    product.activation = next.function;
  } else if (next.function != Function::Add ||
             !absorbAddend(
                 product,
                 {next.operands[1 - own].node, ir::pick(inDot, next.operands[1 - own].factors)},
                 readers)) {
    return false;
  }
  product.result = ir::pick(inDot, next.result);
  product.absorbed.push_back(std::exchange(product.last, &next));
  return true;
}

}  // namespace

Product findProduct(Node& dot, const Readers& readers, const llvm::DenseSet<Node*>& taken) {
  Product product{&dot, &dot, dot.result, dot.operands[0], dot.operands[1]};
  // The library's columns are the innermost dimension of what it writes.
  const Factors result = dot.withoutUnits(dot.result);
  const bool isFirst = !result.empty() && !ir::has(product.rhs.factors, result.back());
  // Only the second operand can be narrow.
  if (isNarrow(product.lhs) != isNarrow(product.rhs) ? isNarrow(product.lhs) : isFirst) {
    std::swap(product.lhs, product.rhs);
  }
  const DType type = product.lhs.node->type;
  const bool isWritable = dot.type == type || dot.type == DType::F32;
  if (!isFp8(type) && (product.rhs.node->type != type || !isWritable)) return product;
  while (!product.activation && !product.accumulates) {
    const std::vector<Reader> next = readers.lookup(product.last);
    if (next.size() != 1 || next[0].node == nullptr || next[0].distance > kFarthestMove) break;
    if (taken.contains(next[0].node) || !absorb(product, *next[0].node, readers)) break;
  }
  return product;
}

}  // namespace partita::backend
