// Products of one operand, such as a layer's queries, keys and values, become one product of their
// weights side by side, and each is a slice of that. It takes one launch, and fills a GPU better.

#include "backend/calls/calls.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

// [rows..., inner] . weight -> [rows..., columns...], with any bias.
struct Projection {
  Product product;
  Factors columns;
  bool hasInnerFirst = false;  // Whether the weight is [inner, columns...], or the reverse.

  Node& dot() const { return *product.dot; }
  int64_t width() const { return dot().countOf(columns).factor; }
};

// A weight must be as large on every rank, since all ranks keep it at one offset.
bool mayMove(const Node& dot, const Operand& weight, const Readers& readers) {
  return weight.node->kind == NodeKind::Weight && readers.at(weight.node).size() == 1 &&
         weight.node->type == dot.type && dot.countOf(weight.factors).isConstant();
}

std::optional<Projection> asProjection(Node& dot, const Readers& readers) {
  if (dot.kind != NodeKind::Dot || !isMatrixProduct(dot)) return std::nullopt;
  const Product product = findProduct(dot, readers, {});
  const Factors &lhs = product.lhs.factors, &weight = product.rhs.factors;
  if (product.residual || product.activation || product.lhs.node->type != dot.type ||
      !mayMove(dot, product.rhs, readers) || ir::common(weight, lhs) != Factors{lhs.back()}) {
    return std::nullopt;
  }
  const Projection projection{product, ir::without(weight, lhs), weight.back() != lhs.back()};
  const Factors rows(lhs.begin(), lhs.end() - 1);
  // These two would need a copy of their slice.
  const auto wantsDense = [](const Reader& reader) {
    return reader.node == nullptr || reader.node->kind == NodeKind::Collective;
  };
  const bool fits = (!projection.hasInnerFirst || weight.front() == lhs.back()) &&
                    ir::joined(rows, projection.columns) == product.result &&
                    llvm::none_of(readers.lookup(product.last), wantsDense) &&
                    (!product.bias || (mayMove(dot, *product.bias, readers) &&
                                       product.bias->factors == projection.columns));
  return fits ? std::optional(projection) : std::nullopt;
}

// Adds the joint product, and makes each projection a view of it.
void join(LocalGraph& graph, const std::vector<Projection>& projections) {
  const Projection& first = projections.front();
  const Operand lhs = wholeOperand(first.product.lhs.node);
  const int inner = lhs.factors.back(), columns = inner + 1;
  const Factors rows = ir::firstFactors(inner);
  const DType type = lhs.node->type;
  Dims dims = lhs.node->shape();
  dims.push_back({.size = 0});
  std::vector<Operand> weights, biases;
  for (const Projection& each : projections) {
    dims[columns].size += each.width();
    weights.push_back({each.product.rhs.node, {}});
    if (each.product.bias) biases.push_back({each.product.bias->node, {}});
  }
  const auto addWeight = [&](const std::vector<Operand>& parts, const Factors& factors) {
    Node* node =
        graph.add({.kind = NodeKind::Weight,
                   .type = type,
                   .dims = ir::pick(dims, factors),
                   .operands = parts,
                   .result = ir::firstFactors(factors.size()),
                   .isStored = true,
                   .interleavedRows = factors[0] == inner ? dims[inner].largestExtent() : 1});
    return Operand{node, factors};
  };
  const Operand weight =
      addWeight(weights, first.hasInnerFirst ? Factors{inner, columns} : Factors{columns, inner});
  Node joint{.kind = NodeKind::Dot,
             .type = type,
             .dims = dims,
             .operands = {lhs, weight},
             .result = ir::joined(rows, {columns}),
             .name = first.dot().name,
             .isStored = true};
  Node* product = graph.add(joint);
  if (!biases.empty()) {
    const Operand bias = addWeight(biases, {inner + 1});
    product = graph.add({.type = type,
                         .dims = product->shape(),
                         .operands = {wholeOperand(product), {bias.node, {inner}}},
                         .result = ir::firstFactors(inner + 1),
                         .name = joint.name,
                         .function = Function::Add});
  }

  int64_t start = 0;
  for (const Projection& each : projections) {
    // It counts through this rank's columns alone.
    Node slice{.kind = NodeKind::Slice,
               .type = type,
               .dims = product->shape(),
               .operands = {wholeOperand(product)},
               .result = rows,
               .name = each.dot().name,
               .start = start};
    for (int factor : each.columns) {
      slice.result.push_back(static_cast<int>(slice.dims.size()));
      slice.dims.push_back({.size = each.dot().dims[factor].largestExtent()});
    }
    start += each.width();
    const Operand part = wholeOperand(graph.add(std::move(slice)));
    const Dims shape = each.product.last->shape();
    // The bias is in the joint product now.
    if (each.product.bias) becomeView(each.dot(), part, shape, part.factors);
    becomeView(*each.product.last, part, shape, part.factors);
  }
}

}  // namespace

void joinProducts(LocalGraph& graph) {
  const Readers readers = findReaders(graph);
  // By the first dot of each group, and its position.
  llvm::DenseMap<Node*, std::vector<Projection>> groups;
  std::map<std::tuple<Node*, bool, bool>, std::pair<Node*, int64_t>> leaders;
  for (auto [position, node] : llvm::enumerate(graph.order)) {
    if (node->kind == NodeKind::Piece) leaders.clear();
    const std::optional<Projection> projection = asProjection(*node, readers);
    if (!projection) continue;
    auto& [leader, since] = leaders[{projection->product.lhs.node, projection->hasInnerFirst,
                                     projection->product.bias.has_value()}];
    if (leader == nullptr || position - since > kFarthestMove)
      std::tie(leader, since) = std::pair(node, position);
    groups[leader].push_back(*projection);
  }
  for (Node* node : std::exchange(graph.order, {})) {
    if (const auto group = groups.find(node); group != groups.end() && group->second.size() > 1) {
      join(graph, group->second);
    }
    graph.order.push_back(node);
  }
}

}  // namespace partita::backend
