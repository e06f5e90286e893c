// A step that decodes reads each weight once, and a small product costs little but its launch. So
// products of one operand, such as a layer's queries, keys and values, become one product of their
// weights laid end to end, and each is a slice of that.

#include "backend/calls/calls.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

// Of a dot that is [rows..., inner] . [columns..., inner] -> [rows..., columns...].
Factors rowsOf(const Node& dot) {
  return {dot.operands[0].factors.begin(), dot.operands[0].factors.end() - 1};
}

Factors columnsOf(const Node& dot) {
  return {dot.operands[1].factors.begin(), dot.operands[1].factors.end() - 1};
}

// The weight must be as large on every rank, since all ranks keep it at one offset.
bool mayJoin(const Node& dot, const llvm::DenseMap<Node*, int>& readers) {
  if (dot.kind != NodeKind::Dot) return false;
  const Operand &lhs = dot.operands[0], &weight = dot.operands[1];
  return weight.node->kind == NodeKind::Weight && readers.at(weight.node) == 1 &&
         weight.node->type == dot.type && lhs.node->type == dot.type && !lhs.factors.empty() &&
         ir::common(weight.factors, lhs.factors) == Factors{lhs.factors.back()} &&
         weight.factors.back() == lhs.factors.back() &&
         ir::joined(rowsOf(dot), columnsOf(dot)) == dot.result &&
         dot.countOf(weight.factors).isConstant();
}

// Adds the joint product, and makes each of `dots` a view of it.
void join(LocalGraph& graph, const std::vector<Node*>& dots) {
  const Node first = *dots.front();
  const Operand lhs = wholeOperand(first.operands[0].node);
  const int inner = lhs.factors.back(), columns = inner + 1;
  const Factors rows = ir::firstFactors(inner);
  Dims dims = lhs.node->shape();
  dims.push_back({.size = 0});
  std::vector<Operand> weights;
  for (const Node* dot : dots) {
    dims[columns].size += dot->countOf(columnsOf(*dot)).factor;
    weights.push_back({dot->operands[1].node, {}});
  }
  Node* weight = graph.add({.kind = NodeKind::Weight,
                            .type = first.type,
                            .dims = {dims[columns], dims[inner]},
                            .operands = weights,
                            .result = {0, 1},
                            .isStored = true});
  Node* product = graph.add({.kind = NodeKind::Dot,
                             .type = first.type,
                             .dims = dims,
                             .operands = {lhs, {weight, {columns, inner}}},
                             .result = ir::joined(rows, {columns}),
                             .name = first.name,
                             .isStored = true});
  int64_t start = 0;
  for (Node* dot : dots) {
    // It counts through this rank's columns alone.
    Node slice{.kind = NodeKind::Slice,
               .type = dot->type,
               .dims = product->shape(),
               .operands = {wholeOperand(product)},
               .result = rows,
               .name = dot->name,
               .start = start};
    for (int factor : columnsOf(*dot)) {
      slice.result.push_back(static_cast<int>(slice.dims.size()));
      slice.dims.push_back({.size = dot->dims[factor].largestExtent()});
    }
    start += dot->countOf(columnsOf(*dot)).factor;
    const Operand part = wholeOperand(graph.add(std::move(slice)));
    becomeView(*dot, part, dot->shape(), part.factors);
  }
}

}  // namespace

void joinProducts(LocalGraph& graph) {
  llvm::DenseMap<Node*, int> readers;
  for (const Node* node : graph.order) {
    for (const Operand& operand : node->operands) ++readers[operand.node];
  }
  llvm::DenseMap<Node*, std::vector<Node*>> dotsOf;
  for (Node* node : graph.order) {
    if (mayJoin(*node, readers)) dotsOf[node->operands[0].node].push_back(node);
  }
  for (Node* node : std::exchange(graph.order, {})) {
    if (node->kind == NodeKind::Dot) {
      const std::vector<Node*>& dots = dotsOf[node->operands[0].node];
      if (dots.size() > 1 && dots.front() == node) join(graph, dots);
    }
    graph.order.push_back(node);
  }
}

}  // namespace partita::backend
