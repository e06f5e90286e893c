// The gradients of joined products. Those of their results are written side by side. One product
// then gives their operand's gradient, already added up, and one gives all their weights'.

#include "backend/calls/fp8_products.h"
#include "backend/calls/side_by_side.h"
#include "backend/calls/thin_products.h"
#include "backend/graph/padding.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

// A dot's first operand is the gradient of a product's result: [rows..., columns...].
struct Gradient {
  Node *dot = nullptr, *upstream = nullptr, *other = nullptr;
  Node* result = nullptr;  // The dot, or its sum over the microbatches.
};

struct Likeness {
  const void* bond = nullptr;  // The sum that they are terms of, or the operand that they share.
  Sides upstreams, others;
  DType type = DType::F32;
  bool accumulates = false;
  Node* scales = nullptr;  // Of each row's terms, where the operands are FP8 codes.

  auto operator<=>(const Likeness&) const = default;
};

using Groups = NearGroups<Likeness, Gradient>;

// Whether what makes it can write it with any strides.
bool mayTakeSeat(const Node& node) {
  return !node.isSent && node.pitch == 0 &&
         llvm::is_contained({NodeKind::Map, NodeKind::Slice, NodeKind::Concat, NodeKind::Gather,
                             NodeKind::Library},
                            node.kind);
}

bool takesOneType(const Node& dot) {
  const DType type = dot.operands[0].node->type;
  return isFp8(type) || type == dot.operands[1].node->type;
}

class GradientJoiner {
 public:
  explicit GradientJoiner(LocalGraph& graph) : graph_(graph), readers_(findReaders(graph)) {}

  void run() {
    Groups ofInputs, ofWeights;
    for (Node* node : graph_.order) {
      ofInputs.pass(*node);
      ofWeights.pass(*node);
      if (node->kind != NodeKind::Dot || !isMatrixProduct(*node) || node->seat.joint != nullptr ||
          !takesOneType(*node)) {
        continue;
      }
      if (!considerForInput(*node, ofInputs)) considerForWeight(*node, ofWeights);
    }
    std::erase_if(ofWeights.groups, [&](const Groups::Group& group) { return isChain(group); });
    // A sum is joined before it is laid beside others.
    std::ranges::sort(ofInputs.groups, {}, &Groups::Group::last);
    std::map<int64_t, std::vector<Node*>> added;
    const auto joinAll = [&](Groups& all, auto join) {
      for (Groups::Group& group : all.groups) {
        for (Gradient& each : group.members) each.upstream = standIn(each.upstream);
        std::vector<Node*> order = std::exchange(graph_.order, {});
        (this->*join)(group.key, group.members);
        added[group.last] = std::exchange(graph_.order, std::move(order));
      }
    };
    // Inputs come first, since their weights' order is the one that the upstreams must have.
    joinAll(ofInputs, &GradientJoiner::joinForInput);
    joinAll(ofWeights, &GradientJoiner::joinForWeights);
    rewriteOrder(graph_, [&](Node& node, int64_t position) {
      if (const auto nodes = added.find(position); nodes != added.end()) {
        llvm::append_range(graph_.order, nodes->second);
      }
      if (dropped_.contains(&node)) return false;
      for (Operand& operand : node.operands) operand.node = standIn(operand.node);
      return true;
    });
    for (Output& output : graph_.outputs) output.node = standIn(output.node);
  }

 private:
  // An addition whose second term is dropped is its first.
  Node* standIn(Node* node) const {
    while (dropped_.contains(node)) node = node->operands[0].node;
    return node;
  }

  Node* onlyReaderOf(Node* node) const {
    const auto found = readers_.find(node);
    return found == readers_.end() || found->second.size() != 1 ? nullptr : found->second[0].node;
  }

  static std::optional<Sides> sidesOfUpstream(const Node& dot, const Factors& rows,
                                              const Factors& inner) {
    const auto& [upstream, factors] = dot.operands[0];
    const std::optional<Sides> sides = Sides::of(dot, factors, rows);
    if (!sides || !sides->isSharedFirst) return std::nullopt;
    const int64_t width = sides->widthOf(*upstream);
    const bool isFree = mayTakeSeat(*upstream) && !isView(*upstream);
    const bool pays = isFree || isWorthCopying(width, ir::pick(dot.dims, inner));
    return pays && width % kAlignedElements == 0 ? sides : std::nullopt;
  }

  // upstream . weight -> [rows..., inner...], as a term of a sum of parts.
  bool considerForInput(Node& dot, Groups& groups) const {
    const auto& [upstream, lhs] = dot.operands[0];
    const auto& [weight, rhs] = dot.operands[1];
    if (weight->kind != NodeKind::Weight && !isCastWeight(*weight) && !isGatheredWeight(*weight))
      return false;
    const Node* sum = onlyReaderOf(&dot);
    const Factors rows = ir::without(lhs, rhs), inner = ir::without(rhs, lhs);
    const std::optional<Sides> upstreams = sidesOfUpstream(dot, rows, inner);
    const std::optional<Sides> weights = Sides::of(dot, rhs, inner);
    if (sum == nullptr || !llvm::isa_and_present<ir::AddPartsOp>(sum->op) || !upstreams ||
        !weights || sum->type != dot.type || sum->operands[0].node->type != dot.type ||
        dot.result != ir::joined(rows, inner) || ir::common(lhs, rhs) != ir::common(rhs, lhs)) {
      return true;
    }
    const bool mayBeGatheredInPlace = weight->kind == NodeKind::Collective &&
                                      !weights->isSharedFirst && dot.countOf(inner).isConstant();
    if (weight->seat.joint != nullptr || mayBeGatheredInPlace) {
      groups.add({sum->op, *upstreams, *weights, dot.type}, {&dot, upstream, weight, &dot});
    }
    return true;
  }

  // upstream . [rows..., inner...] -> the columns and the inner dimensions, in either order.
  void considerForWeight(Node& dot, Groups& groups) const {
    const auto& [upstream, lhs] = dot.operands[0];
    const auto& [input, rhs] = dot.operands[1];
    const Factors rows = ir::common(rhs, lhs), inner = ir::without(rhs, lhs);
    const std::optional<Sides> upstreams = sidesOfUpstream(dot, rows, inner);
    const std::optional<Sides> results = Sides::of(dot, dot.result, inner);
    if (!upstreams || !results || rhs != ir::joined(rows, inner) ||
        ir::without(dot.result, inner) != ir::without(lhs, rows)) {
      return;
    }
    // Alone, it could add a residual or apply an activation as it writes.
    const Product product = findProduct(dot, readers_, {});
    if (product.last != &dot && !product.accumulates) return;
    if (results->isSharedFirst && llvm::any_of(readers_.lookup(product.last), wantsDense)) return;
    groups.add({input, *upstreams, *results, dot.type, product.accumulates,
                dot.operands.size() > 2 ? dot.operands[2].node : nullptr},
               {&dot, upstream, input, product.last});
  }

  // Whether one member needs another's result.
  bool isChain(const Groups::Group& group) const {
    llvm::SmallPtrSet<const Node*, 16> reached;
    const auto isReached = [&](const Operand& operand) { return reached.contains(operand.node); };
    for (int64_t at = group.first; at <= group.last; ++at) {
      const Node* node = graph_.order[at];
      const bool isMember = std::ranges::count(group.members, node, &Gradient::dot) > 0;
      const bool depends = llvm::any_of(node->operands, isReached);
      if (isMember && depends) return true;
      if (isMember || depends) reached.insert(node);
    }
    return false;
  }

  // What cannot be written to its place there is copied.
  Node* jointUpstream(const Sides& sides, const std::vector<Gradient>& row) {
    std::vector<Node*> parts = nodesOf(row, &Gradient::upstream);
    if (parts[0]->seat.joint == nullptr || !areInARow(sides, parts)) {
      for (Node*& part : parts) {
        if (mayTakeSeat(*part) && part->seat.joint == nullptr && llvm::count(parts, part) == 1) {
          continue;
        }
        const Operand whole = wholeOperand(part);
        part = copies_[whole.node] = graph_.add({.type = part->type,
                                                 .dims = part->shape(),
                                                 .operands = {whole},
                                                 .result = whole.factors,
                                                 .name = row[0].dot->name});
      }
    }
    return addJoint(graph_, sides, parts, row[0].dot->name);
  }

  // Its factors are the rows, the inner dimensions and the joint columns.
  Node jointDot(const Likeness& like, const std::vector<Gradient>& row) {
    Node* upstream = jointUpstream(like.upstreams, row);
    Dims dims = like.upstreams.shared;
    const Factors rows = ir::firstFactors(dims.size());
    llvm::append_range(dims, like.others.shared);
    dims.push_back({.size = like.upstreams.widthOf(*upstream)});
    return {.kind = NodeKind::Dot,
            .type = like.type,
            .dims = dims,
            .operands = {{upstream, ir::joined(rows, {static_cast<int>(dims.size()) - 1})}},
            .name = row[0].dot->name,
            .isStored = true};
  }

  // The factors of the joint weight, or of its gradient.
  static Factors weightFactors(const Likeness& like) {
    const auto rows = static_cast<int>(like.upstreams.shared.size());
    const size_t inner = like.others.shared.size();
    return like.others.arranged(ir::firstFactors(inner, rows), rows + static_cast<int>(inner));
  }

  void joinForInput(const Likeness& like, const std::vector<Gradient>& members) {
    for (const std::vector<Gradient>& row : rowsOf(like.others, members, &Gradient::other)) {
      const std::vector<Node*> weights = nodesOf(row, &Gradient::other);
      if (!areInARow(like.others, weights)) continue;
      Node joint = jointDot(like, row);
      joint.operands.push_back(
          {addJoint(graph_, like.others, weights, weights[0]->name), weightFactors(like)});
      joint.result = ir::firstFactors(joint.dims.size() - 1);
      // Every term but a sum's first is the second operand of an addition.
      const auto isFirst = [&](const Gradient& each) {
        return onlyReaderOf(each.dot)->operands[0].node == each.dot;
      };
      const auto first = llvm::find_if(row, isFirst);
      Node* kept = (first == row.end() ? row.front() : *first).dot;
      *kept = std::move(joint);
      for (const Gradient& each : row) {
        if (each.dot == kept) continue;
        dropped_.insert(each.dot);
        dropped_.insert(onlyReaderOf(each.dot));
      }
    }
  }

  void joinForWeights(const Likeness& like, std::vector<Gradient> members) {
    for (Gradient& each : members) each.upstream = copies_.lookup_or(each.upstream, each.upstream);
    for (const std::vector<Gradient>& row : rowsOf(like.upstreams, members, &Gradient::upstream)) {
      Node joint = jointDot(like, row);
      joint.operands.push_back(wholeOperand(standIn(row[0].other)));
      if (like.scales != nullptr) joint.operands.push_back(wholeOperand(like.scales));
      joint.result = weightFactors(like);
      Node* whole = graph_.add(std::move(joint));
      if (like.accumulates) {
        const Operand part = wholeOperand(whole);
        whole = graph_.add({.kind = NodeKind::Accumulate,
                            .dims = whole->shape(),
                            .operands = {part},
                            .result = part.factors,
                            .name = row[0].result->name,
                            .isStored = true});
        for (const Gradient& each : row) dropped_.insert(each.dot);
      }
      becomeParts(graph_, like.others, nodesOf(row, &Gradient::result), whole);
    }
  }

  LocalGraph& graph_;
  Readers readers_;
  llvm::DenseMap<Node*, Node*> copies_;  // Of upstreams, with seats.
  llvm::DenseSet<const Node*> dropped_;
};

}  // namespace

void joinGradients(LocalGraph& graph) {
  GradientJoiner(graph).run();
  tidyThinGradients(graph);
}

}  // namespace partita::backend
