#include "backend/calls/calls.h"

#include "backend/calls/attention.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

void multiplyAndSum(LocalGraph& graph, Node& dot) {
  const Factors all =
      ir::joined(ir::joined(dot.result, dot.operands[0].factors), dot.operands[1].factors);
  const DType type = isFloat(dot.type) ? DType::F32 : dot.type;
  dot.operands = {graph.addMap(dot, Function::Mul, type, dot.operands, all)};
  dot.kind = NodeKind::Reduce;
  dot.isStored = false;
}

void prepareGather(LocalGraph& graph, Node& gather) {
  gather.faultSlot = graph.addScratch(DType::I64, 1);
  // A rank that holds none of the table still reads an element, and discards it.
  const auto mayBeEmpty = [](const Dim& dim) { return (dim.varies() ? 1 : dim.size) < dim.parts; };
  Operand& table = gather.operands[0];
  if (table.node->isGenerated() && llvm::any_of(table.node->shape(), mayBeEmpty)) {
    table = storedCopy(graph, gather, table, table.factors);
  }
}

// The runtime finds an output at the start of a buffer of the activations.
Node* storedOutput(LocalGraph& graph, Node* node) {
  const auto isPlain = [](const Node& view) {
    if (view.kind != NodeKind::Map || view.function != Function::Copy || view.isStored)
      return false;
    const Operand& source = view.operands[0];
    // A pitch is that of the last dimension.
    const bool keepsPitch = source.node->pitch == 0 || source.factors.back() == view.result.back();
    return view.withoutUnits(source.factors) == view.withoutUnits(view.result) && keepsPitch;
  };
  if (isPlain(*node)) node = node->operands[0].node;
  const Node user{.dims = node->shape(), .name = node->name};
  const Operand whole = wholeOperand(node);
  if (node->kind == NodeKind::Weight || (isView(*node) && !node->isStored)) {
    return storedCopy(graph, user, whole, whole.factors).node;
  }
  node->isStored = true;
  return node;
}

}  // namespace

Readers findReaders(const LocalGraph& graph) {
  Readers readers;
  llvm::DenseMap<Node*, int64_t> positionOf;
  for (auto [position, node] : llvm::enumerate(graph.order)) {
    positionOf[node] = position;
    for (const Operand& operand : node->operands) {
      readers[operand.node].push_back({node, positionOf[node] - positionOf[operand.node]});
    }
  }
  for (const Output& output : graph.outputs) readers[output.node].emplace_back();
  return readers;
}

Pointer densePointer(LocalGraph& graph, const Node& user, const Operand& operand,
                     const Factors& order) {
  const View view(user, operand);
  if (view.isUsable() && view.isDense(order)) return view.use();
  return {storedCopy(graph, user, operand, order).node, {}};
}

void prepareCalls(LocalGraph& graph, const Options& options) {
  if (options.fusion && !options.training) joinProducts(graph);
  const Readers readers = options.fusion ? findReaders(graph) : Readers();
  AttentionCalls attention(graph, options.target);
  llvm::DenseSet<Node*> taken;
  llvm::DenseMap<Node*, Product> endingAt;
  for (Node* node : std::exchange(graph.order, {})) {
    if (node->kind == NodeKind::Piece) graph.forgetShared();
    if (node->kind == NodeKind::Dot && isMatrixProduct(*node)) {
      Product product = findProduct(*node, readers, taken);
      taken.insert(product.absorbed.begin(), product.absorbed.end());
      taken.insert(product.last);
      endingAt[product.last] = std::move(product);
    } else if (node->kind == NodeKind::Dot) {
      multiplyAndSum(graph, *node);
    }

    if (const auto product = endingAt.find(node); product != endingAt.end()) {
      prepareMatmul(graph, product->second, options.target);
    } else if (taken.contains(node)) {
      continue;
    } else if (node->kind == NodeKind::Attention || node->kind == NodeKind::AttentionGradient) {
      attention.prepare(*node);
    } else if (node->kind == NodeKind::PagedAttention) {
      preparePagedAttention(graph, *node, options.target);
    } else if (node->kind == NodeKind::Scatter) {
      prepareScatter(graph, *node);
    } else if (node->kind == NodeKind::Collective) {
      prepareCollective(graph, *node);
    } else if (node->kind == NodeKind::Gather) {
      prepareGather(graph, *node);
    } else if ((node->kind == NodeKind::Reduce || node->kind == NodeKind::CumSum) &&
               node->walkedFactors().empty()) {
      becomeView(*node, Operand(node->operands[0]), Dims(node->dims), Factors(node->result));
    } else if (node->kind == NodeKind::Reduce && options.target == Target::Cuda) {
      splitReduction(graph, *node);
    }
    graph.order.push_back(node);
  }
  for (Output& output : graph.outputs) output.node = storedOutput(graph, output.node);
}

}  // namespace partita::backend
