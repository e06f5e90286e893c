#include "backend/calls/idle_masks.h"

#include "ir/dialect/functions.h"
#include "ir/dialect/types.h"

namespace partita::backend {
namespace {

using ir::Scalar;

// Finds the one value that a node has throughout, if it can tell.
class UniformValues {
 public:
  std::optional<Scalar> of(const Node& node, int depth = 0) {
    // No mask is so far from its input, and the stack is finite.
    constexpr int kDeepest = 256;
    if (const auto known = known_.find(&node); known != known_.end()) return known->second;
    return known_[&node] = depth < kDeepest ? compute(node, depth + 1) : std::nullopt;
  }

  std::map<const Node*, int64_t> assumed;

 private:
  std::optional<Scalar> compute(const Node& node, int depth) {
    const auto first = [&] { return converted(*node.operands[0].node, node.type, depth); };
    switch (node.kind) {
      case NodeKind::Input:
        assumed[&node] = llvm::cast<ir::InputOp>(node.op).getFill().value_or(1);
        return ir::integerAs(node.type, assumed[&node]);
      case NodeKind::Splat:
        return node.value;
      case NodeKind::Slice:
      case NodeKind::LocalSlice:
      case NodeKind::Received:
        return first();
      case NodeKind::Collective:
        return ir::layoutOf(node.op->getOperand(0)).partial.empty() ? first() : std::nullopt;
      case NodeKind::Gather: {
        // A rank gives 0 for the entries that it lacks.
        const auto isWhole = [&](int factor) { return node.dims[factor].parts == 1; };
        return llvm::all_of(node.indexed, isWhole) ? first() : std::nullopt;
      }
      case NodeKind::Map:
        if (node.function == Function::Copy || node.function == Function::Cast) return first();
        return applied(node, depth);
      default:
        return std::nullopt;
    }
  }

  std::optional<Scalar> converted(const Node& node, DType type, int depth) {
    const std::optional<Scalar> value = of(node, depth);
    if (!value) return std::nullopt;
    return isFloat(node.type) ? ir::realAs(type, value->real) : ir::integerAs(type, value->integer);
  }

  std::optional<Scalar> applied(const Node& map, int depth) {
    const Node& left = *map.operands.front().node;
    const std::optional<Scalar> a = of(left, depth);
    if (!a) return std::nullopt;
    if (map.function == Function::Select) {
      return converted(*map.operands[a->integer != 0 ? 1 : 2].node, map.type, depth);
    }
    const Node& right = *map.operands.back().node;
    const std::optional<Scalar> b = of(right, depth);
    if (!b || isFloat(left.type) != isFloat(right.type)) return std::nullopt;
    const ir::FunctionMeaning meaning = ir::meaningOf(map.function);
    if (isFloat(left.type)) return ir::realAs(map.type, meaning.onReals(a->real, b->real));
    const auto onWholes = left.type == DType::Bool ? meaning.onBooleans : meaning.onIntegers;
    return ir::integerAs(map.type, onWholes(a->integer, b->integer));
  }

  std::map<const Node*, std::optional<Scalar>> known_;
};

}  // namespace

bool mayBeIdle(LocalGraph& graph, const Node& bias) {
  UniformValues values;
  const std::optional<Scalar> value = values.of(bias);
  if (!value || value->real != 0) return false;
  graph.neutralInputs.merge(values.assumed);
  return true;
}

}  // namespace partita::backend
