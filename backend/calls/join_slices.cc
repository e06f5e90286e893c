// The gradient of a slice is padded with zeros, and those of a tensor's slices are then added up.
// Where the slices share the tensor out, as a packed gate and up projection's do, or a packed
// query, key and value's, what makes them can write straight to their places instead.

#include "backend/calls/calls.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

// A tensor that fills a run of one dimension of the sum.
struct Run {
  Node* node = nullptr;
  Factors dims;  // For each of its dimensions, the sum's.
  int cut = 0;
  int64_t start = 0, count = 0;
};

bool isZero(const Node& node) {
  if (isView(node)) return isZero(*node.operands[0].node);
  return node.kind == NodeKind::Splat && isFloat(node.type) && node.value.real == 0;
}

bool mayTakeSeat(const Node& node) {
  if (node.kind == NodeKind::Library) return llvm::isa<ir::AttentionGradientOp>(node.op);
  return node.kind == NodeKind::Map && !isView(node);
}

class RunFinder {
 public:
  explicit RunFinder(const Readers& readers) : readers_(readers) {}

  // Whether the node is a sum of padded tensors, each in the node's own order.
  bool addTermsOf(const Node& sum) {
    if (sum.kind != NodeKind::Map || sum.function != Function::Add) return false;
    return llvm::all_of(sum.operands, [&](const Operand& term) {
      return term.factors == sum.result && isOwnTo(sum, *term.node) &&
             (term.node->kind == NodeKind::Concat ? addPadded(*term.node) : addTermsOf(*term.node));
    });
  }

  std::vector<Run> runs;

 private:
  bool isOwnTo(const Node& reader, Node& node) const {
    return readers_.at(&node).size() == 1 && node.type == reader.type &&
           (!node.isStored || node.kind == NodeKind::Library);
  }

  bool addPadded(const Node& padded) {
    const Factors made = padded.newFactors();
    if (made.size() != 1) return false;
    const size_t before = runs.size();
    int64_t start = 0;
    for (const auto& [index, piece] : llvm::enumerate(padded.operands)) {
      const Factors own = padded.ownFactors(index);
      const int64_t count = padded.countOf(own).largest();
      const int64_t first = std::exchange(start, start + count);
      if (isZero(*piece.node)) continue;
      if (own.size() > 1 || piece.factors.size() - own.size() + 1 != padded.result.size() ||
          !mayTakeSeat(*piece.node) || !isOwnTo(padded, *piece.node)) {
        return false;
      }
      const auto placeOf = [&](int factor) {
        const int inResult = ir::has(own, factor) ? made[0] : factor;
        return static_cast<int>(llvm::find(padded.result, inResult) - padded.result.begin());
      };
      Run& run = runs.emplace_back(Run{piece.node, {}, placeOf(made[0]), first, count});
      for (const int factor : piece.factors) run.dims.push_back(placeOf(factor));
    }
    return runs.size() == before + 1;
  }

  const Readers& readers_;
};

bool shareOut(const std::vector<Run>& runs, const Dims& shape) {
  int64_t end = 0;
  for (const Run& run : runs) {
    if (run.cut != runs[0].cut || run.start != end) return false;
    end += run.count;
  }
  return end == shape[runs[0].cut].size;
}

void seat(LocalGraph& graph, Node& sum, const std::vector<Run>& runs) {
  const Dims shape = sum.shape();
  Strides strides;
  for (auto inner = shape.begin(); inner != shape.end();)
    strides.push_back(countOf(Dims(++inner, shape.end())));
  // Tensors that alternate element by element could not be stored in vectors.
  const Size step = strides[runs[0].cut];
  if (!step.isConstant() || (step == 1 && runs[0].count == 1)) return;
  Node* joint = graph.add({.kind = NodeKind::Scratch,
                           .type = sum.type,
                           .dims = shape,
                           .result = ir::firstFactors(shape.size()),
                           .name = sum.name,
                           .isStored = true,
                           .rows = sum.rows});
  for (const Run& run : runs) {
    joint->operands.push_back({run.node, {}});
    run.node->seat = {joint, run.start * step.factor, ir::pick(strides, run.dims)};
    run.node->isStored = true;
    if (run.node->kind == NodeKind::Library) {
      graph.seatedResults[{run.node->op, run.node->resultIndex}] = run.node;
    }
  }
  becomeView(sum, wholeOperand(joint), shape, joint->result);
}

}  // namespace

void joinSlices(LocalGraph& graph) {
  const Readers readers = findReaders(graph);
  for (Node* node : std::exchange(graph.order, {})) {
    RunFinder finder(readers);
    if (!node->isStored && finder.addTermsOf(*node)) {
      std::ranges::sort(finder.runs, {}, &Run::start);
      if (shareOut(finder.runs, node->shape())) seat(graph, *node, finder.runs);
    }
    graph.order.push_back(node);
  }
}

}  // namespace partita::backend
