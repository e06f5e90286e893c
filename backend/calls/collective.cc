// Collectives, with the staging buffers that uneven or strided pieces go through.

#include "backend/calls/calls.h"
#include "backend/graph/spelling.h"
#include "base/support/error.h"
#include "ir/dialect/types.h"

namespace partita::backend {
namespace {

// One side of a collective, whose dimension `dim` the group cuts into pieces.
class Side {
 public:
  Side(const Dims& dims, int dim)
      : cut_(dims[dim]),
        outer_(countOf({dims.begin(), dims.begin() + dim})),
        inner_(countOf({dims.begin() + dim + 1, dims.end()})) {}

  std::string text() const {
    return concat("{", outer_.text(), ", ", cut_.sizeText(), ", ", inner_.text(), ", ",
                  axesText(cut_.axes), "}");
  }
  bool isStrided() const { return outer_ != 1; }
  bool isEven(int64_t members) const { return cut_.splitsEvenly(cut_.parts * members); }
  int64_t stagedCount(int64_t members) const {
    return members * (outer_ * inner_).largest() * ceilDiv(cut_.size, cut_.parts * members);
  }

 private:
  Dim cut_;
  Size outer_, inner_;
};

}  // namespace

void prepareCollective(LocalGraph& graph, Node& node) {
  const Layout from = ir::layoutOf(node.op->getOperand(0));
  const ReshardStep step = *describeStep(llvm::cast<ir::CollectiveOp>(node.op).kind(), graph.mesh,
                                         from, ir::layoutOf(node.op->getResult(0)));
  // A permute is sent from rank to rank, and needs no group.
  if (step.kind != ReshardKind::Permute && !llvm::is_contained(graph.groups, step.group)) {
    graph.groups.push_back(step.group);
  }
  node.mayOverlap = step.kind != ReshardKind::Permute && step.kind != ReshardKind::AllToAll &&
                    from.reduction == Reduction::Sum;
  const Dims in = node.operands[0].node->shape();
  const Dims out = node.shape();
  const int64_t members = graph.mesh.size(step.group);
  Call& call = node.call;
  call.pointers = {
      densePointer(graph, {.dims = in, .name = node.name}, node.operands[0], node.result),
      written(&node)};
  call.work.kind = Work::Kind::Collective;
  const auto staging = [&](const Side& side, bool needsEqualPieces) {
    if (!side.isStrided() && (!needsEqualPieces || side.isEven(members))) return ", nullptr";
    call.pointers.push_back(written(graph.addScratch(node.type, side.stagedCount(members))));
    return ", @";
  };
  const std::string group = axesText(step.group);
  const std::string type = enumText(node.type);
  const std::string reduction = concat("Reduction::", nameOf(from.reduction));

  if (step.kind == ReshardKind::AllReduce) {
    call.text = concat("step.allReduce(", group, ", ", type, ", ", reduction, ", ",
                       countOf(in).text(), ", @, @);");
  } else if (step.kind == ReshardKind::AllGather) {
    const Side side(out, step.fromDim);
    call.text = concat("step.allGather(", group, ", ", type, ", ", side.text(), ", @, @",
                       staging(side, true), ");");
  } else if (step.kind == ReshardKind::ReduceScatter) {
    const Side side(in, step.toDim);
    call.text = concat("step.reduceScatter(", group, ", ", type, ", ", reduction, ", ", side.text(),
                       ", @, @", staging(side, true), ");");
  } else if (step.kind == ReshardKind::AllToAll) {
    const Side sent(in, step.toDim);
    const Side received(out, step.fromDim);
    const char* sentStaging = staging(sent, false);
    call.text = concat("step.allToAll(", group, ", ", type, ", ", sent.text(), ", ",
                       received.text(), ", @, @", sentStaging, staging(received, false), ");");
  } else {
    call.text = concat("step.permute(", group, ", ", axesText(step.targetGroup), ", ", type, ", ",
                       countOf(in).text(), ", ", countOf(out).text(), ", @, @);");
  }
}

}  // namespace partita::backend
