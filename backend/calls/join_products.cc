// Products of one operand, such as a layer's queries, keys and values, become one product of their
// weights side by side, and each is a slice of that. It takes one launch, and fills a GPU better.
// Their low-rank updates are written side by side too, and are that product's residual.

#include "llvm/ADT/SetVector.h"

#include "backend/calls/fp8_products.h"
#include "backend/calls/side_by_side.h"
#include "backend/calls/thin_products.h"
#include "backend/graph/padding.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

// [rows..., inner...] . weight -> [rows..., columns...], with any bias and any update.
struct Projection {
  Node *dot = nullptr, *weight = nullptr, *bias = nullptr;
  Node* update = nullptr;       // A thinner product that is added to it.
  Node* result = nullptr;       // The dot, or the last op that adds to it.
  std::vector<Node*> absorbed;  // Those before the result.
};
using Projections = std::vector<Projection>;

// What projections must have in common.
struct Likeness {
  Node* input = nullptr;
  Sides weights;
  bool hasBias = false;
  DType type = DType::F32;

  auto operator<=>(const Likeness&) const = default;
};

// Whether the weight over these factors is too narrow to make the dot a layer of its own.
bool isLowRank(const Node& dot, const Factors& weight) {
  constexpr int64_t kLeastRatio = 8;
  const int64_t kept = dot.countOf(ir::common(weight, dot.result)).largest();
  const int64_t summed = dot.countOf(ir::without(weight, dot.result)).largest();
  return kLeastRatio * std::min(kept, summed) <= std::max(kept, summed);
}

class ProductJoiner {
 public:
  ProductJoiner(LocalGraph& graph, bool trains)
      : graph_(graph), trains_(trains), readers_(findReaders(graph)) {
    if (trains) survey();
  }

  void run() {
    for (auto [position, node] : llvm::enumerate(graph_.order)) {
      found_.pass(*node);
      positions_[node] = static_cast<int64_t>(position);
      if (node->kind == NodeKind::Dot && isMatrixProduct(*node)) consider(*node);
    }
    for (const auto& group : found_.groups) {
      for (const Projection& each : group.members) noteFeeders(each.update, group.first);
    }
    auto next = found_.groups.begin();
    rewriteOrder(graph_, [&](Node& /*node*/, int64_t position) {
      if (next == found_.groups.end() || next->first != position) return true;
      // A weight's place follows its first product, and not one of its gradient's.
      std::erase_if(next->members, [&](const Projection& each) {
        return each.dot->seat.joint != nullptr ||
               (each.weight->seat.joint == nullptr && readers_.at(each.weight)[0].node != each.dot);
      });
      for (const Projections& set : setsOf(next->key, next->members)) {
        for (const Projections& row : rowsOf(next->key.weights, set, &Projection::weight)) {
          join(next->key, row);
        }
      }
      ++next;
      return true;
    });
  }

 private:
  void survey() {
    int64_t stage = 0, layers = 0;
    for (const Node* node : graph_.order) {
      if (node->kind == NodeKind::Piece) {
        stage = ir::pieceOf(llvm::cast<ir::PieceOp>(node->op)).stageIn(graph_.pipeline);
      }
      for (const auto& [operand, factors] : node->operands) {
        const bool isWeight = operand->kind == NodeKind::Weight;
        if (isWeight && stageOf_.try_emplace(operand, stage).first->second != stage) {
          stageOf_[operand] = kSeveralStages;
        }
        if (node->kind == NodeKind::Dot &&
            (isWeight || isCastWeight(*operand) || isGatheredWeight(*operand)) &&
            !isLowRank(*node, factors)) {
          ++layers;
        }
      }
      layersUpTo_[node] = layers;
    }
  }

  // Notes what an update is computed from, as far back as `first`.
  void noteFeeders(Node* update, int64_t first) {
    llvm::SmallSetVector<const Node*, 16> reached;
    if (update != nullptr) reached.insert(update);
    for (size_t at = 0; at < reached.size(); ++at) {
      for (const Operand& operand : reached[at]->operands) {
        if (positions_.at(operand.node) >= first) reached.insert(operand.node);
      }
    }
    feeders_.insert(reached.begin(), reached.end());
  }

  // A product that waits for updates cannot have a member that one of them needs. Its members
  // without an update get zeros, unless those would be many.
  std::vector<Projections> setsOf(const Likeness& like, const Projections& members) const {
    int64_t zeros = 0;
    for (const Projection& each : members) {
      if (each.update == nullptr && !feeders_.contains(each.dot))
        zeros += like.weights.widthOf(*each.weight);
    }
    const bool fillsIn = isWorthCopying(zeros, like.weights.shared);
    Projections early, bare, updated;
    for (const Projection& each : members) {
      if (!feeders_.contains(each.dot)) {
        (each.update != nullptr || fillsIn ? updated : bare).push_back(each);
      } else if (each.update == nullptr) {
        early.push_back(each);
      }
    }
    return {early, bare, updated};
  }

  // The product's residual, if that is a thinner product which may be written anywhere.
  Node* updateOf(const Product& product) const {
    if (!product.residual || product.residual->factors != product.result) return nullptr;
    Node* update = product.residual->node;
    const bool isFree = isThinner(*update, *product.dot) && !update->isSent &&
                        readers_.at(update).size() == 1 &&
                        findProduct(*update, readers_, {}).last == update;
    return isFree ? update : nullptr;
  }

  // A weight must be as large on every rank, since all ranks keep it at one offset.
  bool mayMove(const Node& dot, const Operand& weight) const {
    if (isCastWeight(*weight.node)) return dot.countOf(weight.factors).isConstant();
    if (weight.node->kind != NodeKind::Weight || weight.node->type != dot.type ||
        !dot.countOf(weight.factors).isConstant()) {
      return false;
    }
    return trains_ ? stageOf_.at(weight.node) != kSeveralStages
                   : readers_.at(weight.node).size() == 1;
  }

  // A gather writes its result dense.
  bool mayBeGatheredInPlace(const Node& dot, const Node& weight, const Sides& sides) const {
    return trains_ && isGatheredWeight(weight) && (weight.type == dot.type || isFp8(weight.type)) &&
           !sides.isSharedFirst && countOf(sides.shared).isConstant();
  }

  void consider(Node& dot) {
    const Product product = findProduct(dot, readers_, {});
    const auto& [input, lhs] = product.lhs;
    const auto& [weight, rhs] = product.rhs;
    const Factors inner = ir::common(lhs, rhs), rows = ir::without(lhs, rhs);
    const Factors columns = ir::without(rhs, lhs);
    const std::optional<Sides> sides = Sides::of(dot, rhs, inner);
    Node* update = updateOf(product);
    if (!sides || (product.residual && update == nullptr) || product.activation ||
        product.accumulates || (input->type != dot.type && !isFp8(input->type)) ||
        lhs != ir::joined(rows, inner) || product.result != ir::joined(rows, columns) ||
        !(mayMove(dot, product.rhs) || mayBeGatheredInPlace(dot, *weight, *sides))) {
      return;
    }
    if (product.bias && (!mayMove(dot, *product.bias) || product.bias->factors != columns)) return;
    const int64_t width = sides->widthOf(*weight);
    // Kernels and libraries read a trained weight, and its gradient, where each lies.
    if (trains_ && width % kAlignedElements != 0) return;
    // Only a gradient's products gain enough to pay for a copy.
    if (llvm::any_of(readers_.lookup(product.last), wantsDense) &&
        !(trains_ && isWorthCopying(width, sides->shared))) {
      return;
    }
    // That copy would also keep a layer's sum over ranks from overlapping its product.
    const auto isSplit = [&](int factor) { return dot.dims[factor].parts > 1; };
    if (isLowRank(dot, rhs) && llvm::any_of(inner, isSplit)) return;
    found_.add({input, *sides, product.bias.has_value(), dot.type},
               {&dot, weight, product.bias ? product.bias->node : nullptr, update, product.last,
                product.absorbed});
  }

  // `factors` are the addend's, of those of the product.
  Node* addTo(Node* product, Node* addend, const Factors& factors) {
    const Operand sum = wholeOperand(product);
    return graph_.add({.type = product->type,
                       .dims = product->shape(),
                       .operands = {sum, {addend, factors}},
                       .result = sum.factors,
                       .name = product->name,
                       .function = Function::Add});
  }

  Node* jointUpdate(const Sides& sides, const Projections& row) {
    std::vector<Node*> updates = nodesOf(row, &Projection::update);
    const auto first = llvm::find_if(updates, std::identity());
    if (first == updates.end()) return nullptr;
    const std::string name = (*first)->name;
    for (auto [update, each] : llvm::zip(updates, row)) {
      if (update != nullptr) continue;
      update = graph_.add({.kind = NodeKind::Splat,
                           .type = each.result->type,
                           .dims = each.result->shape(),
                           .result = ir::firstFactors(each.result->result.size()),
                           .name = name});
    }
    return addJoint(graph_, sides, updates, name);
  }

  void join(const Likeness& like, Projections row) {
    const std::vector<Node*> weights = nodesOf(row, &Projection::weight);
    const std::vector<Node*> biases = nodesOf(row, &Projection::bias);
    if (!areInARow(like.weights, weights) || (like.hasBias && !areInARow({}, biases))) return;
    const Operand input = wholeOperand(like.input);
    const size_t rank = input.factors.size(), depth = like.weights.shared.size();
    const Factors rows = ir::firstFactors(rank - depth);
    const auto column = static_cast<int>(rank);
    Node* weight = addJoint(graph_, like.weights, weights, weights[0]->name);
    Dims dims = like.input->shape();
    dims.push_back({.size = like.weights.widthOf(*weight)});
    const Operand joint{weight, like.weights.arranged(ir::without(input.factors, rows), column)};
    Node* product = graph_.add({.kind = NodeKind::Dot,
                                .type = row[0].dot->type,
                                .dims = dims,
                                .operands = {input, joint},
                                .result = ir::joined(rows, {column}),
                                .name = row[0].dot->name,
                                .isStored = true});
    const Sides ofResults{ir::pick(dims, rows), true};
    const Factors all = ir::firstFactors(rows.size() + 1);
    if (Node* update = jointUpdate(ofResults, row)) product = addTo(product, update, all);
    if (like.hasBias) {
      product = addTo(product, addJoint(graph_, {}, biases, biases[0]->name), {all.back()});
    }
    const std::vector<Scaling> scalings = scalingsOf(nodesOf(row, &Projection::result), readers_);
    if (!scalings.empty()) {
      product = addScaledJoint(graph_, product, scalings[0]);
      for (auto [each, scaling] : llvm::zip(row, scalings)) {
        each.absorbed.push_back(std::exchange(each.result, scaling.result));
      }
    }

    const std::vector<Node*> results = nodesOf(row, &Projection::result);
    const std::vector<Node*> kept = trains_ && !feeders_.contains(row[0].dot)
                                        ? worthKeepingApart(ofResults, results)
                                        : std::vector<Node*>();
    becomeParts(graph_, ofResults, results, product);
    for (Node* result : kept) result->isStored = true;
    // Their work is the joint product's now.
    for (const Projection& each : row) {
      for (Node* node : each.absorbed) {
        becomeView(*node, each.result->operands[0], each.result->dims, each.result->result);
      }
    }
  }

  // A result that waits for the backward pass, as a layer's values do when its queries and keys are
  // rotated, would keep the whole joint one in memory. It is copied if it is the smaller share.
  std::vector<Node*> worthKeepingApart(const Sides& sides,
                                       const std::vector<Node*>& results) const {
    // The next layer, and its gradient.
    constexpr int64_t kLayersOfWaiting = 2;
    int64_t soonest = INT64_MAX, balance = 0;
    for (Node* result : results) soonest = std::min(soonest, layersUpToLastUse(result));
    std::vector<Node*> waiting;
    for (Node* result : results) {
      const bool waits = layersUpToLastUse(result) >= soonest + kLayersOfWaiting;
      if (waits) waiting.push_back(result);
      balance += sides.widthOf(*result) * (waits ? -1 : 1);
    }
    return balance >= 0 ? waiting : std::vector<Node*>();
  }

  int64_t layersUpToLastUse(Node* node) const {
    int64_t layers = layersUpTo_.at(node);
    for (const Reader& reader : readers_.lookup(node)) {
      if (reader.node == nullptr) continue;
      layers = std::max(layers, isView(*reader.node) ? layersUpToLastUse(reader.node)
                                                     : layersUpTo_.at(reader.node));
    }
    return layers;
  }

  static constexpr int64_t kSeveralStages = -1;

  LocalGraph& graph_;
  bool trains_;
  Readers readers_;
  NearGroups<Likeness, Projection> found_;
  llvm::DenseMap<const Node*, int64_t> positions_;
  llvm::DenseSet<const Node*> feeders_;  // Updates, and what they are computed from.
  // These two are for training.
  llvm::DenseMap<const Node*, int64_t> stageOf_;     // Of each weight's readers.
  llvm::DenseMap<const Node*, int64_t> layersUpTo_;  // Products with a weight.
};

}  // namespace

void joinProducts(LocalGraph& graph, bool trains) { ProductJoiner(graph, trains).run(); }

}  // namespace partita::backend
