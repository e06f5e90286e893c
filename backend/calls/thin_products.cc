#include "backend/calls/thin_products.h"

#include "backend/calls/side_by_side.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

int64_t depthOf(const Node& dot) { return dot.countOf(dot.ownFactors(0)).largest(); }

// Its second operand, if the node multiplies the first by a number and does nothing else.
const Node* scaleOf(const Node& node) {
  if (node.kind != NodeKind::Map || node.function != Function::Mul || !isFloat(node.type))
    return nullptr;
  const Operand &source = node.operands[0], &scale = node.operands[1];
  const bool isPlain = source.factors == node.result && source.node->type == node.type &&
                       scale.node->kind == NodeKind::Splat && scale.factors.empty() &&
                       isFloat(scale.node->type);
  return isPlain ? scale.node : nullptr;
}

Node* onlyReaderOf(Node* node, const Readers& readers) {
  const auto found = readers.find(node);
  return found == readers.end() || found->second.size() != 1 ? nullptr : found->second[0].node;
}

Sides sidesOfJoint(const Node& joint) {
  Dims rows = joint.shape();
  rows.pop_back();
  return {rows, true};
}

// The products whose scalings are the joint tensor's parts. Empty unless all are such.
std::vector<Node*> scaledProductsIn(const Node& joint, const Readers& readers) {
  std::vector<Node*> products;
  for (const auto& [part, factors] : joint.operands) {
    if (scaleOf(*part) == nullptr || onlyReaderOf(part, readers) != &joint) return {};
    Node* product = part->operands[0].node;
    if (product->kind != NodeKind::Dot || !isMatrixProduct(*product)) return {};
    products.push_back(product);
  }
  return scalingsOf(products, readers).empty() ? std::vector<Node*>() : products;
}

}  // namespace

bool isThinner(const Node& thin, const Node& deep) {
  return thin.kind == NodeKind::Dot && deep.kind == NodeKind::Dot && isMatrixProduct(thin) &&
         isMatrixProduct(deep) && depthOf(thin) < depthOf(deep);
}

std::vector<Node*> scalingsOf(llvm::ArrayRef<Node*> sources, const Readers& readers) {
  std::vector<Node*> scalings;
  for (Node* source : sources) {
    Node* reader = onlyReaderOf(source, readers);
    const Node* scale = reader == nullptr || reader->isSent ? nullptr : scaleOf(*reader);
    if (scale == nullptr) return {};
    scalings.push_back(reader);
    if (scale->value.real != scaleOf(*scalings[0])->value.real) return {};
  }
  return scalings;
}

Node* addScaledJoint(LocalGraph& graph, Node* joint, const Node& like) {
  const Operand whole = wholeOperand(joint);
  const Operand scale = {graph.add(*scaleOf(like)), {}};
  Node* scaled = graph.add({.type = joint->type,
                            .dims = joint->shape(),
                            .operands = {whole, scale},
                            .result = whole.factors,
                            .name = like.name,
                            .function = Function::Mul});
  // A library reads a part of a buffer where it lies, and would have that of a map copied.
  return addJoint(graph, sidesOfJoint(*joint), {scaled}, like.name);
}

void joinScalings(LocalGraph& graph) {
  const Readers readers = findReaders(graph);
  rewriteOrder(graph, [&](Node& node, int64_t /*position*/) {
    if (node.kind != NodeKind::Scratch || node.operands.size() < 2) return true;
    const std::vector<Node*> products = scaledProductsIn(node, readers);
    if (products.empty()) return true;
    Node* unscaled = addJoint(graph, sidesOfJoint(node), products, products[0]->name);
    const Operand scaled = wholeOperand(addScaledJoint(graph, unscaled, *node.operands[0].node));
    // Nothing reads these now.
    for (const auto& [part, factors] : node.operands) {
      becomeView(*part, part->operands[0], part->dims, part->result);
    }
    becomeView(node, scaled, node.shape(), scaled.factors);
    return true;
  });
}

}  // namespace partita::backend
