#include "backend/calls/thin_products.h"

#include "llvm/ADT/SetVector.h"

#include "backend/calls/side_by_side.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

using Positions = llvm::DenseMap<const Node*, int64_t>;  // In the graph's order.

int64_t depthOf(const Node& dot) { return dot.countOf(dot.ownFactors(0)).largest(); }

// Null unless the node's only reader applies the function to it, element by element.
Node* onlyMapOf(Node* node, Function function, const Readers& readers) {
  const auto found = readers.find(node);
  Node* map = found == readers.end() || found->second.size() != 1 ? nullptr : found->second[0].node;
  const bool suits = map != nullptr && map->kind == NodeKind::Map && map->function == function &&
                     !map->isSent && map->operands[0].node == node &&
                     map->operands[0].factors == map->result;
  return suits ? map : nullptr;
}

// A gradient of 16 bits is widened, scaled and rounded, which gives what one op would.
std::optional<Scaling> scalingOf(Node* source, const Readers& readers) {
  Node* wide = onlyMapOf(source, Function::Cast, readers);
  if (wide != nullptr && wide->type != DType::F32) return std::nullopt;
  Node* scaled = onlyMapOf(wide == nullptr ? source : wide, Function::Mul, readers);
  if (scaled == nullptr) return std::nullopt;
  const auto& [scale, factors] = scaled->operands[1];
  Node* result = scaled->type == DType::F32 && source->type != DType::F32
                     ? onlyMapOf(scaled, Function::Cast, readers)
                     : scaled;
  if (scale->kind != NodeKind::Splat || !factors.empty() || !isFloat(scale->type) ||
      result == nullptr || result->type != source->type) {
    return std::nullopt;
  }
  return Scaling{scale, result};
}

Sides sidesOfJoint(const Node& joint) {
  Dims rows = joint.shape();
  rows.pop_back();
  return {rows, true};
}

// The product that maps turn into `part`, by way of their first operands.
Node* productBehind(Node* part) {
  while (part->kind == NodeKind::Map && !isView(*part)) part = part->operands[0].node;
  return part->kind == NodeKind::Dot && isMatrixProduct(*part) ? part : nullptr;
}

void joinScalings(LocalGraph& graph) {
  const Readers readers = findReaders(graph);
  rewriteOrder(graph, [&](Node& node, int64_t /*position*/) {
    if (node.kind != NodeKind::Scratch || node.operands.size() < 2) return true;
    std::vector<Node*> products;
    for (const auto& [part, factors] : node.operands) {
      if (readers.at(part).size() != 1 || products.emplace_back(productBehind(part)) == nullptr)
        return true;
    }
    const std::vector<Scaling> scalings = scalingsOf(products, readers);
    if (!std::ranges::equal(scalings, node.operands, {}, &Scaling::result, &Operand::node))
      return true;
    Node* unscaled = addJoint(graph, sidesOfJoint(node), products, products[0]->name);
    const Operand scaled = wholeOperand(addScaledJoint(graph, unscaled, scalings[0]));
    // Nothing reads these now.
    for (auto [scaling, product] : llvm::zip(scalings, products)) {
      const Operand whole = wholeOperand(product);
      becomeView(*scaling.result, whole, product->shape(), whole.factors);
    }
    becomeView(node, scaled, node.shape(), scaled.factors);
    return true;
  });
}

// The node and what it needs from `first` on. Empty unless kernels compute all of those.
std::vector<Node*> generatedSince(Node* node, int64_t first, const Positions& positions) {
  llvm::SmallSetVector<Node*, 16> all;
  all.insert(node);
  for (size_t at = 0; at < all.size(); ++at) {
    if (!all[at]->isGenerated() || all[at]->isInPlace() || all[at]->rows != nullptr) return {};
    for (const Operand& operand : all[at]->operands) {
      if (positions.at(operand.node) >= first) all.insert(operand.node);
    }
  }
  return {all.begin(), all.end()};
}

// Kernels that write the parts of one buffer can merge only if no product reads it between them.
void writePartsBeforeReading(LocalGraph& graph) {
  Positions positions;
  llvm::DenseMap<const Node*, int64_t> firstReaders;  // By joint tensor, since the last barrier.
  std::map<int64_t, std::vector<Node*>> movedBefore;
  for (auto [position, node] : llvm::enumerate(graph.order)) {
    positions[node] = static_cast<int64_t>(position);
    if (llvm::is_contained({NodeKind::Piece, NodeKind::LoopEnd, NodeKind::Fence}, node->kind))
      firstReaders.clear();
    for (const Operand& operand : node->operands) {
      const Node* joint = operand.node->seat.joint;
      if (node->kind == NodeKind::Dot && joint != nullptr && joint->kind == NodeKind::Scratch)
        firstReaders.try_emplace(joint, position);
    }
    const auto reader = firstReaders.find(node->seat.joint);
    if (reader == firstReaders.end()) continue;
    llvm::append_range(movedBefore[reader->second],
                       generatedSince(node, reader->second, positions));
  }
  if (movedBefore.empty()) return;
  llvm::SetVector<Node*> order;
  for (auto [position, node] : llvm::enumerate(graph.order)) {
    if (auto moved = movedBefore.extract(static_cast<int64_t>(position))) {
      std::ranges::sort(moved.mapped(), {}, [&](Node* each) { return positions.at(each); });
      order.insert_range(moved.mapped());
    }
    order.insert(node);
  }
  graph.order.assign(order.begin(), order.end());
}

}  // namespace

bool isThinner(const Node& thin, const Node& deep) {
  return thin.kind == NodeKind::Dot && deep.kind == NodeKind::Dot && isMatrixProduct(thin) &&
         isMatrixProduct(deep) && depthOf(thin) < depthOf(deep);
}

std::vector<Scaling> scalingsOf(llvm::ArrayRef<Node*> sources, const Readers& readers) {
  std::vector<Scaling> scalings;
  for (Node* source : sources) {
    const std::optional<Scaling> scaling = scalingOf(source, readers);
    if (!scaling) return {};
    scalings.push_back(*scaling);
    if (scaling->scale->value.real != scalings[0].scale->value.real) return {};
  }
  return scalings;
}

Node* addScaledJoint(LocalGraph& graph, Node* joint, const Scaling& like) {
  const Operand whole = wholeOperand(joint), scale = {graph.add(*like.scale), {}};
  Node* scaled = graph.add({.type = joint->type,
                            .dims = joint->shape(),
                            .operands = {whole, scale},
                            .result = whole.factors,
                            .name = like.result->name,
                            .function = Function::Mul});
  // A library reads a part of a buffer where it lies, and would have that of a map copied.
  return addJoint(graph, sidesOfJoint(*joint), {scaled}, scaled->name);
}

void tidyThinGradients(LocalGraph& graph) {
  joinScalings(graph);
  writePartsBeforeReading(graph);
}

}  // namespace partita::backend
