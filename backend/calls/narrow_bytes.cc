// Puts the bytes of narrow weights in the place of their values, as far as those only move.

#include "backend/calls/narrow_weights.h"
#include "backend/calls/side_by_side.h"
#include "backend/graph/narrow_rows.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

struct Form {
  NarrowRows rows;
  Factors columns;
  int64_t pieces = 1;

  Dims ofRow() const { return {{pieces}, {rows.rowBytes() / byteWidth(kNarrowWord)}}; }
};

bool isJoint(const Node& node) {
  return (node.kind == NodeKind::Weight || node.kind == NodeKind::Scratch) &&
         !node.operands.empty();
}

// After a collective or a local slice.
std::optional<Form> movedForm(const Node& node, Form form) {
  const Dims from = ir::pick(node.operands[0].node->dims, form.columns);
  const Dims to = ir::pick(node.dims, form.columns);
  if (from == to) return form;
  auto collective = llvm::dyn_cast_if_present<ir::CollectiveOp>(node.op);
  if (!collective || collective.kind() != ReshardKind::AllGather) return std::nullopt;
  // The members' rows then follow each other, so they must be equal and be whole runs of columns.
  const auto [was, is] = std::ranges::mismatch(from, to);
  if (!std::all_of(from.begin(), was, std::mem_fn(&Dim::isUnit)) || was->size % was->parts != 0 ||
      beginWithinGroup(from, form.rows)) {
    return std::nullopt;
  }
  form.pieces *= was->parts / is->parts;
  return form;
}

class Holder {
 public:
  explicit Holder(LocalGraph& graph) : graph_(graph) {}

  void run() {
    while (!findForms()) forms_.clear();
    if (forms_.empty()) return;
    for (Node* node : std::exchange(graph_.order, {})) {
      if (const auto found = forms_.find(node); found != forms_.end()) hold(*node, found->second);
      graph_.order.push_back(node);
    }
  }

 private:
  // False if it has to start again.
  bool findForms() {
    bool isSettled = true;
    for (Node* node : graph_.order) {
      std::optional<Form> form;
      if (isJoint(*node)) {
        form = jointForm(*node);
        for (const auto& [part, factors] : node->operands) {
          if (!form && forms_.contains(part)) isSettled &= !widened_.insert(part).second;
        }
      } else if (node->kind == NodeKind::Weight && node->narrow.isNarrow()) {
        form = {node->narrow, node->indexed};
      } else if (movesBytes(*node)) {
        form = movedForm(*node, forms_.at(node->operands[0].node));
      }
      if (form) forms_[node] = *form;
    }
    return isSettled;
  }

  bool movesBytes(const Node& node) const {
    const bool moves =
        node.kind == NodeKind::Collective || (node.kind == NodeKind::LocalSlice && !node.isStored);
    return moves && forms_.contains(node.operands[0].node) && !widened_.contains(&node);
  }

  // Its parts must be alike, and lie row after row.
  std::optional<Form> jointForm(const Node& joint) const {
    const size_t shared = joint.result.size() - 1;
    std::optional<Form> form;
    for (const auto& [part, factors] : joint.operands) {
      const auto found = forms_.find(part);
      if (found == forms_.end()) return std::nullopt;
      const Form& own = found->second;
      const bool endsWithColumns = own.columns.back() == part->result.back();
      if (own.columns.size() != shared || (joint.kind != NodeKind::Weight && !endsWithColumns) ||
          (form && (form->rows != own.rows || form->pieces != own.pieces))) {
        return std::nullopt;
      }
      form = {own.rows, ir::firstFactors(shared, endsWithColumns ? 1 : 0), own.pieces};
    }
    return form;
  }

  void hold(Node& node, const Form& form) {
    Node* bytes = isJoint(node) ? joinBytes(node, form) : addBytes(node, form);
    node.kind = NodeKind::Widen;
    node.operands = {{bytes, {}}};
    node.indexed = form.columns;
    node.narrow = form.rows;
    node.isStored = true;
  }

  Node* joinBytes(const Node& joint, const Form& form) {
    std::vector<Node*> parts;
    parts.reserve(joint.operands.size());
    for (const Operand& part : joint.operands) parts.push_back(part.node->operands[0].node);
    return addJoint(graph_, {form.ofRow()}, parts, joint.name);
  }

  Node* addBytes(const Node& node, const Form& form) {
    Node bytes = node;
    bytes.type = kNarrowWord;
    bytes.dims = ir::pick(node.dims, ir::without(node.result, form.columns));
    llvm::append_range(bytes.dims, form.ofRow());
    bytes.result = ir::firstFactors(bytes.dims.size());
    for (Operand& operand : bytes.operands) operand = wholeOperand(operand.node->operands[0].node);
    bytes.indexed = form.columns;
    bytes.narrow = form.rows;
    bytes.seat = {};
    return graph_.add(std::move(bytes));
  }

  LocalGraph& graph_;
  llvm::DenseMap<const Node*, Form> forms_;
  llvm::DenseSet<const Node*> widened_;  // Gathers into a joint tensor that cannot be narrow.
};

}  // namespace

bool comesFromNarrowWeight(const Node* node) {
  while (isView(*node) || node->kind == NodeKind::Collective) node = node->operands[0].node;
  return node->narrow.isNarrow();
}

void holdWeightsNarrow(LocalGraph& graph) { Holder(graph).run(); }

int dimensionOfBytes(const Node& collective, int dim) {
  const Factors& columns = collective.indexed;
  if (!collective.narrow.isNarrow() || dim < columns.front()) return dim;
  return dim > columns.back() ? dim - static_cast<int>(columns.size())
                              : static_cast<int>(collective.dims.size()) - 2;
}

}  // namespace partita::backend
