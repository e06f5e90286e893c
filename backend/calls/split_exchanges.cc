// Cuts an exchange with experts, and the grouped product beside it, into parts along the width that
// travels. One part can then travel while another is multiplied; the overlap pass does that. The
// rows of each part are also narrower, and so take less memory.

#include "backend/calls/narrow_weights.h"
#include "backend/graph/expert_work.h"
#include "backend/graph/padding.h"
#include "backend/step/parts.h"
#include "ir/dialect/types.h"

namespace partita::backend {
namespace {

// A gather, a dispatch and a product; or a product, a combine and a sum. Each is the only reader of
// the one before it, and the width is the last dimension of what passes between them.
struct Exchange {
  Node *collective, *move, *product;

  bool gathers() const { return move->kind == NodeKind::Dispatch; }
  // The width's factor in the product.
  int width() const {
    return gathers() ? product->operands[0].factors.back() : product->result.back();
  }
};

ReshardKind kindOf(const Node& collective) {
  return llvm::cast<ir::CollectiveOp>(collective.op).kind();
}

std::optional<Exchange> exchangeAround(Node& move, const Readers& readers) {
  if (move.kind != NodeKind::Dispatch && move.kind != NodeKind::Combine) return std::nullopt;
  Node* source = move.operands[0].node;
  const std::vector<Reader> next = readers.lookup(&move);
  if (readers.at(source).size() != 1 || next.size() != 1 || next[0].node == nullptr)
    return std::nullopt;
  const bool gathers = move.kind == NodeKind::Dispatch;
  const Exchange found{gathers ? source : next[0].node, &move, gathers ? next[0].node : source};
  const auto& [collective, same, product] = found;
  const Node* result = gathers ? product : &move;  // Only an op's last node knows its stage.
  if (collective->kind != NodeKind::Collective || product->kind != NodeKind::GroupedDot ||
      product->rows == nullptr || product->part ||
      comesFromNarrowWeight(product->operands[1].node) || result->stage != collective->stage ||
      (gathers && product->operands[0].node != &move)) {
    return std::nullopt;
  }
  const ReshardKind kind = kindOf(*collective);
  const bool sums = kind == ReshardKind::ReduceScatter || kind == ReshardKind::AllReduce;
  const Factors& ofSource = move.operands[0].factors;
  if (!(gathers ? kind == ReshardKind::AllGather : sums) || ofSource.empty() ||
      move.result.empty() || ofSource.back() != move.result.back() ||
      !ir::has(product->operands[1].factors, found.width())) {
    return std::nullopt;
  }
  const Dim whole{product->dims[found.width()].size};
  const bool staysWhole =
      collective->shape().back() == whole && collective->operands[0].node->shape().back() == whole;
  return staysWhole ? std::optional(found) : std::nullopt;
}

int64_t slabWidthOf(const Node& product) {
  return std::max(kAlignedElements, rowAlignment(byteWidth(product.operands[0].node->type)));
}

ProductPair factsOf(const Exchange& exchange, const Mesh& mesh) {
  const Node &collective = *exchange.collective, &product = *exchange.product;
  const RoutedRows& rows = *product.rows;
  const ReshardStep step =
      *describeStep(kindOf(collective), mesh, ir::layoutOf(collective.op->getOperand(0)),
                    ir::layoutOf(collective.op->getResult(0)));
  const Routing routing{countOf(rows.tokens).usual(), rows.slots, countOf(rows.experts).usual()};
  const Node& larger = exchange.gathers() ? collective : *exchange.move;
  const auto ofWeights = [&](const Factors& factors) {
    return product.countOf(ir::common(factors, product.operands[1].factors)).usual();
  };
  return {
      .kind = step.kind,
      .group = step.group,
      .members = mesh.size(step.group),
      .bytes = static_cast<int64_t>(larger.usualBytes()),
      .product = groupedWork({routing.assumedRows(rows.allExperts()), routing.experts,
                              ofWeights(product.result), ofWeights(product.operands[0].factors),
                              product.operands[0].node->type, product.type}),
      .slabs = std::max<int64_t>(product.dims[exchange.width()].size / slabWidthOf(product), 1)};
}

class Splitter {
 public:
  Splitter(LocalGraph& graph, const Exchange& exchange, int64_t count)
      : graph_(graph), exchange_(exchange) {
    const int64_t width = exchange.product->dims[exchange.width()].size;
    const int64_t slab = slabWidthOf(*exchange.product);
    for (int64_t index = 0; index < count; ++index) {
      const Range slabs = sliceOf(width / slab, count, index);
      parts_.push_back({slabs.begin * slab, index + 1 == count ? width : slabs.end * slab});
    }
  }

  void addParts() { exchange_.gathers() ? addGathers() : addSums(); }

 private:
  // The product itself becomes the last part, and each adds to the one before it. The gathers come
  // after that of the choices, which would otherwise queue behind them all.
  void addGathers() {
    std::vector<Node*> gathered;
    for (size_t at = 0; at < parts_.size(); ++at) {
      const Operand& whole = exchange_.collective->operands[0];
      Node gather = narrowed(*exchange_.collective, whole.factors.back(), at);
      gather.operands[0].node = sliced(whole, whole.factors.back(), at);
      gathered.push_back(graph_.add(std::move(gather)));
    }
    Node* sum = nullptr;
    for (size_t at = 0; at < parts_.size(); ++at) {
      Node dispatch = narrowed(*exchange_.move, exchange_.move->result.back(), at);
      dispatch.operands[0].node = gathered[at];
      Node* rows = graph_.add(std::move(dispatch));
      Node product = productOf(at);
      product.operands[0].node = rows;
      if (sum != nullptr) product.operands.push_back({sum, product.result});
      if (at + 1 < parts_.size()) {
        sum = graph_.add(std::move(product));
      } else {
        *exchange_.product = std::move(product);
      }
    }
  }

  // The sum itself comes to join its parts.
  void addSums() {
    Node& whole = *exchange_.collective;
    Node joined{.kind = NodeKind::Concat,
                .type = whole.type,
                .dims = whole.dims,
                .result = whole.result,
                .name = whole.name,
                .isStored = whole.seat.joint != nullptr,
                .stage = whole.stage,
                .seat = whole.seat};
    for (size_t at = 0; at < parts_.size(); ++at) {
      Node combine = narrowed(*exchange_.move, exchange_.move->result.back(), at);
      combine.operands[0].node = graph_.add(productOf(at));
      Node sum = narrowed(whole, whole.result.back(), at);
      sum.operands[0].node = graph_.add(std::move(combine));
      Operand& piece =
          joined.operands.emplace_back(Operand{graph_.add(std::move(sum)), whole.result});
      piece.factors.back() = static_cast<int>(joined.dims.size());
      joined.dims.push_back({parts_[at].size()});
    }
    whole = std::move(joined);
  }

  Node narrowed(Node node, int width, size_t at) const {
    node.dims[width].size = parts_[at].size();
    node.part = static_cast<int64_t>(at);
    node.seat = {};
    return node;
  }

  Node productOf(size_t at) {
    Node product = narrowed(*exchange_.product, exchange_.width(), at);
    product.operands[1].node = sliced(product.operands[1], exchange_.width(), at);
    return product;
  }

  Node* sliced(const Operand& whole, int width, size_t at) {
    Node slice{.kind = NodeKind::Slice,
               .type = whole.node->type,
               .dims = whole.node->shape(),
               .operands = {wholeOperand(whole.node)},
               .result = wholeOperand(whole.node).factors,
               .name = exchange_.product->name,
               .start = parts_[at].begin};
    slice.result[llvm::find(whole.factors, width) - whole.factors.begin()] =
        static_cast<int>(slice.dims.size());
    slice.dims.push_back({parts_[at].size()});
    return graph_.add(std::move(slice));
  }

  LocalGraph& graph_;
  Exchange exchange_;
  std::vector<Range> parts_;
};

}  // namespace

void splitExchanges(LocalGraph& graph, const Options& options) {
  // A generation step's rows change from step to step.
  if (graph.routedRows.empty() || graph.generation) return;
  const Readers readers = findReaders(graph);
  llvm::DenseMap<Node*, Splitter> byProduct;
  llvm::DenseSet<Node*> replaced;
  for (Node* node : graph.order) {
    const std::optional<Exchange> exchange = exchangeAround(*node, readers);
    if (!exchange || byProduct.contains(exchange->product)) continue;
    const ProductPair facts = factsOf(*exchange, graph.mesh);
    const int64_t count = std::min(options.countParts(facts), facts.mostParts());
    if (count < 2) continue;
    byProduct.try_emplace(exchange->product, graph, *exchange, count);
    replaced.insert(exchange->move);
    replaced.insert(exchange->gathers() ? exchange->collective : exchange->product);
  }
  for (Node* node : std::exchange(graph.order, {})) {
    if (const auto found = byProduct.find(node); found != byProduct.end()) found->second.addParts();
    if (!replaced.contains(node)) graph.order.push_back(node);
  }
}

}  // namespace partita::backend
