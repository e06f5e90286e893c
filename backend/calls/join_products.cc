// Products of one operand, such as a layer's queries, keys and values, become one product of their
// weights side by side, and each is a slice of that. It takes one launch, and fills a GPU better.

#include "backend/calls/fp8_products.h"
#include "backend/calls/side_by_side.h"
#include "backend/graph/padding.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

// [rows..., inner...] . weight -> [rows..., columns...], with any bias.
struct Projection {
  Node *dot = nullptr, *weight = nullptr, *bias = nullptr;
  Node* result = nullptr;  // The dot, or what adds its bias.
};

// What projections must have in common.
struct Likeness {
  Node* input = nullptr;
  Sides weights;
  bool hasBias = false;
  DType type = DType::F32;

  auto operator<=>(const Likeness&) const = default;
};

class ProductJoiner {
 public:
  ProductJoiner(LocalGraph& graph, bool trains)
      : graph_(graph), trains_(trains), readers_(findReaders(graph)) {
    if (trains) survey();
  }

  void run() {
    for (Node* node : graph_.order) {
      found_.pass(*node);
      if (node->kind == NodeKind::Dot && isMatrixProduct(*node)) consider(*node);
    }
    auto next = found_.groups.begin();
    rewriteOrder(graph_, [&](Node& /*node*/, int64_t position) {
      if (next == found_.groups.end() || next->first != position) return true;
      // A weight's place follows its first product, and not one of its gradient's.
      std::erase_if(next->members, [&](const Projection& each) {
        return each.weight->seat.joint == nullptr && readers_.at(each.weight)[0].node != each.dot;
      });
      for (const auto& row : rowsOf(next->key.weights, next->members, &Projection::weight)) {
        join(next->key, row);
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
        if (node->kind == NodeKind::Dot && (isWeight || isCastWeight(*operand) || isGatheredWeight(*operand))) ++layers;
      }
      layersUpTo_[node] = layers;
    }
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
    return trains_ && isGatheredWeight(weight) && (weight.type == dot.type || isFp8(weight.type)) && !sides.isSharedFirst &&
           countOf(sides.shared).isConstant();
  }

  void consider(Node& dot) {
    const Product product = findProduct(dot, readers_, {});
    const auto& [input, lhs] = product.lhs;
    const auto& [weight, rhs] = product.rhs;
    const Factors inner = ir::common(lhs, rhs), rows = ir::without(lhs, rhs);
    const Factors columns = ir::without(rhs, lhs);
    const std::optional<Sides> sides = Sides::of(dot, rhs, inner);
    if (!sides || product.residual || product.activation || product.accumulates ||
        (input->type != dot.type && !isFp8(input->type)) || lhs != ir::joined(rows, inner) ||
        product.result != ir::joined(rows, columns) ||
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
    found_.add({input, *sides, product.bias.has_value(), dot.type},
               {&dot, weight, product.bias ? product.bias->node : nullptr, product.last});
  }

  void join(const Likeness& like, const std::vector<Projection>& row) {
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
    if (like.hasBias) {
      const Operand sum = wholeOperand(product);
      Node* bias = addJoint(graph_, {}, biases, biases[0]->name);
      product = graph_.add({.type = product->type,
                            .dims = product->shape(),
                            .operands = {sum, {bias, {sum.factors.back()}}},
                            .result = sum.factors,
                            .name = product->name,
                            .function = Function::Add});
    }

    const Sides ofResults{ir::pick(dims, rows), true};
    const std::vector<Node*> results = nodesOf(row, &Projection::result);
    const std::vector<Node*> kept =
        trains_ ? worthKeepingApart(ofResults, results) : std::vector<Node*>();
    becomeParts(graph_, ofResults, results, product);
    for (Node* result : kept) result->isStored = true;
    // The bias is in the joint product now.
    for (const Projection& each : row) {
      if (like.hasBias) {
        becomeView(*each.dot, each.result->operands[0], each.result->dims, each.result->result);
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
  // These two are for training.
  llvm::DenseMap<const Node*, int64_t> stageOf_;     // Of each weight's readers.
  llvm::DenseMap<const Node*, int64_t> layersUpTo_;  // Products with a weight.
};

}  // namespace

void joinProducts(LocalGraph& graph, bool trains) { ProductJoiner(graph, trains).run(); }

}  // namespace partita::backend
