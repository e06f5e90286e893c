#include "backend/calls/side_by_side.h"

#include "backend/calls/fp8_products.h"
#include "backend/graph/view.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

// The elements from one entry of the joint dimension to the next.
int64_t stepOf(const Sides& sides) {
  return sides.isSharedFirst ? 1 : countOf(sides.shared).factor;
}

Dims jointShape(const Sides& sides, int64_t width) {
  Dims shape = sides.shared;
  shape.insert(sides.isSharedFirst ? shape.end() : shape.begin(), Dim{.size = width});
  return shape;
}

void giveSeat(const Sides& sides, Node& part, Node* joint, int64_t start) {
  const Dims shape = part.shape();
  part.isStored = true;
  part.seat = {joint, start * stepOf(sides), Strides(shape.size())};
  Size stride;
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (sides.isSharedFirst && dim + 1 == sides.shared.size()) stride = sides.widthOf(*joint);
    part.seat.strides[dim] = stride;
    stride = stride * shape[dim].extent();
  }
}

// A view of `whole` from `start` on. It counts through this rank's entries alone.
Node* addSlice(LocalGraph& graph, const Sides& sides, Node* whole, int64_t start, const Dims& own,
               const std::string& name) {
  const Factors shared = ir::firstFactors(sides.shared.size(), sides.isSharedFirst ? 0 : 1);
  const Factors fresh = ir::firstFactors(own.size(), static_cast<int>(shared.size()) + 1);
  Dims dims = whole->shape();
  for (const Dim& dim : own) dims.push_back({.size = dim.largestExtent()});
  return graph.add(
      {.kind = NodeKind::Slice,
       .type = whole->type,
       .dims = dims,
       .operands = {wholeOperand(whole)},
       .result = sides.isSharedFirst ? ir::joined(shared, fresh) : ir::joined(fresh, shared),
       .name = name,
       .start = start});
}

void putOperandsFirst(LocalGraph& graph) {
  const std::vector<Node*> all = std::exchange(graph.order, {});
  llvm::DenseSet<const Node*> placed(all.size());
  llvm::DenseMap<const Node*, std::vector<Node*>> waitingFor;
  std::deque<Node*> ready;
  for (Node* next : all) {
    for (ready.push_back(next); !ready.empty(); ready.pop_front()) {
      Node* node = ready.front();
      const auto missing = llvm::find_if(
          node->operands, [&](const Operand& operand) { return !placed.contains(operand.node); });
      if (missing != node->operands.end()) {
        waitingFor[missing->node].push_back(node);
        continue;
      }
      // Rows also read their table, which is no operand.
      const Node* table = node->rows == nullptr ? node : node->rows->table;
      if (table != node && !placed.contains(table)) {
        waitingFor[table].push_back(node);
        continue;
      }
      graph.order.push_back(node);
      placed.insert(node);
      if (const auto waiting = waitingFor.find(node); waiting != waitingFor.end()) {
        llvm::append_range(ready, waiting->second);
        waitingFor.erase(waiting);
      }
    }
  }
  if (!waitingFor.empty()) {
    fail("internal error: ", waitingFor.begin()->second.front()->name, " never gets its operands");
  }
}

}  // namespace

std::optional<Sides> Sides::of(const Node& user, const Factors& factors, const Factors& shared) {
  const Factors own = ir::without(factors, shared);
  const bool isSharedLast = factors == ir::joined(own, shared);
  const Size width = user.countOf(own);
  if (!width.isConstant() || width.factor == 0) return std::nullopt;
  if (!isSharedLast && factors != ir::joined(shared, own)) return std::nullopt;
  return Sides{ir::pick(user.dims, shared), !isSharedLast};
}

Dims Sides::ownOf(const Node& part) const {
  Dims own = part.shape();
  const auto first = isSharedFirst ? own.begin() : own.end() - std::ssize(shared);
  own.erase(first, first + std::ssize(shared));
  return own;
}

Factors Sides::arranged(const Factors& ofShared, int own) const {
  return isSharedFirst ? ir::joined(ofShared, {own}) : ir::joined({own}, ofShared);
}

bool areInARow(const Sides& sides, llvm::ArrayRef<Node*> parts) {
  const Node* joint = parts.front()->seat.joint;
  if (joint != nullptr && (joint->result.size() != sides.shared.size() + 1 ||
                           joint->shape() != jointShape(sides, sides.widthOf(*joint)))) {
    return false;
  }
  const auto isWeight = [](const Node* part) { return part->kind == NodeKind::Weight; };
  // The rows of narrow weights can only follow each other.
  const auto keepsRows = [&](const Node& part) {
    if (part.narrow != parts[0]->narrow) return false;
    const size_t shared = sides.shared.size(), own = part.result.size() - shared;
    return !part.narrow.isNarrow() ||
           part.indexed ==
               ir::firstFactors(shared, sides.isSharedFirst ? 0 : static_cast<int>(own));
  };
  int64_t start = parts.front()->seat.start;
  for (Node* part : parts) {
    if (!keepsRows(*part)) return false;
    if (part->seat.joint != joint || isWeight(part) != isWeight(parts[0]) ||
        part->type != parts[0]->type || llvm::count(parts, part) > 1 ||
        (joint != nullptr && part->seat.start != start)) {
      return false;
    }
    start += sides.widthOf(*part) * stepOf(sides);
  }
  return true;
}

Node* addJoint(LocalGraph& graph, const Sides& sides, llvm::ArrayRef<Node*> parts,
               const std::string& name) {
  const Node& first = *parts.front();
  int64_t width = 0;
  for (const Node* part : parts) width += sides.widthOf(*part);
  if (Node* joint = first.seat.joint) {
    if (parts.size() == joint->operands.size()) return joint;
    return addSlice(graph, sides, joint, first.seat.start / stepOf(sides), {{.size = width}}, name);
  }
  const bool isWeight = first.kind == NodeKind::Weight;
  Node* joint = graph.add(
      {.kind = isWeight ? NodeKind::Weight : NodeKind::Scratch,
       .type = first.type,
       .dims = jointShape(sides, width),
       .result = ir::firstFactors(sides.shared.size() + 1),
       .name = name,
       .isStored = true,
       .interleavedRows = isWeight && sides.isSharedFirst ? countOf(sides.shared).factor : 1});
  int64_t start = 0;
  for (Node* part : parts) {
    joint->operands.push_back({part, {}});
    giveSeat(sides, *part, joint, std::exchange(start, start + sides.widthOf(*part)));
    if (part->kind == NodeKind::Library) graph.seatedResults[{part->op, part->resultIndex}] = part;
  }
  return joint;
}

void becomeParts(LocalGraph& graph, const Sides& sides, llvm::ArrayRef<Node*> parts, Node* whole) {
  int64_t start = 0;
  for (Node* part : parts) {
    const Operand slice =
        wholeOperand(addSlice(graph, sides, whole, start, sides.ownOf(*part), part->name));
    start += sides.widthOf(*part);
    becomeView(*part, slice, part->shape(), slice.factors);
  }
}

bool isGatheredWeight(const Node& node) {
  if (node.kind != NodeKind::Collective ||
      llvm::cast<ir::CollectiveOp>(node.op).kind() != ReshardKind::AllGather) {
    return false;
  }
  const Node* source = &node;
  while (source->kind == NodeKind::Collective || isView(*source)) source = source->operands[0].node;
  return source->kind == NodeKind::Weight || isCastWeight(*source);
}

bool wantsDense(const Reader& reader) {
  return reader.node == nullptr || reader.node->kind == NodeKind::Collective;
}

void rewriteOrder(LocalGraph& graph, llvm::function_ref<bool(Node&, int64_t)> addBefore) {
  const std::vector<Node*> all = std::exchange(graph.order, {});
  bool hasAdded = false;
  for (auto [position, node] : llvm::enumerate(all)) {
    const size_t count = graph.order.size();
    const bool stays = addBefore(*node, static_cast<int64_t>(position));
    hasAdded |= graph.order.size() > count;
    if (stays) graph.order.push_back(node);
  }
  if (hasAdded) putOperandsFirst(graph);
}

}  // namespace partita::backend
