// Collectives, with the staging buffers that uneven or strided pieces go through.

#include "backend/calls/narrow_weights.h"
#include "backend/step/builder.h"
#include "backend/step/overlap_hazards.h"
#include "ir/dialect/types.h"

namespace partita::backend {
namespace {

Cut cutOf(const Node& collective, const Dims& dims, int ofOp) {
  const int dim = dimensionOfBytes(collective, ofOp);
  return {countOf(Dims(dims.begin(), dims.begin() + dim)), dims[dim],
          countOf(Dims(dims.begin() + dim + 1, dims.end()))};
}

}  // namespace

void prepareCollective(const Lowering& into, Node& node) {
  const auto& [graph, builder, target] = into;
  const Layout from = ir::layoutOf(node.op->getOperand(0));
  const ReshardStep move = *describeStep(llvm::cast<ir::CollectiveOp>(node.op).kind(), graph.mesh,
                                         from, ir::layoutOf(node.op->getResult(0)));
  // A permute is sent from rank to rank, and needs no group.
  if (move.kind != ReshardKind::Permute && !llvm::is_contained(graph.groups, move.group)) {
    graph.groups.push_back(move.group);
  }
  const Dims in = node.operands[0].node->shape();
  const Dims out = node.shape();
  std::vector<Pointer> pointers = {
      densePointer(graph, {.dims = in, .name = node.name}, node.operands[0], node.result), {&node}};
  const auto staged = [&](const Cut& cut, bool needsEqualPieces) {
    const int64_t members = graph.mesh.size(move.group), pieces = cut.dim.parts * members;
    pointers.emplace_back();
    if (cut.outer != 1 || (needsEqualPieces && !cut.dim.splitsEvenly(pieces))) {
      pointers.back().node = graph.addScratch(
          node.type, members * (cut.outer * cut.inner).largest() * ceilDiv(cut.dim.size, pieces));
    }
    return cut;
  };

  if (move.kind == ReshardKind::AllReduce) {
    auto call = builder.call<step::AllReduceOp>(node, pointers);
    call.setGroup(move.group);
    call.setReduction(from.reduction);
    call.setCount(countOf(in));
  } else if (move.kind == ReshardKind::AllGather) {
    const Cut cut = staged(cutOf(node, out, move.fromDim), true);
    auto call = builder.call<step::AllGatherOp>(node, pointers);
    call.setGroup(move.group);
    call.setCut(cut);
  } else if (move.kind == ReshardKind::ReduceScatter) {
    const Cut cut = staged(cutOf(node, in, move.toDim), true);
    auto call = builder.call<step::ReduceScatterOp>(node, pointers);
    call.setGroup(move.group);
    call.setReduction(from.reduction);
    call.setCut(cut);
  } else if (move.kind == ReshardKind::AllToAll) {
    const Cut sent = staged(cutOf(node, in, move.toDim), false);
    const Cut received = staged(cutOf(node, out, move.fromDim), false);
    auto call = builder.call<step::AllToAllOp>(node, pointers);
    call.setGroup(move.group);
    call.setInCut(sent);
    call.setOutCut(received);
  } else {
    auto call = builder.call<step::PermuteOp>(node, pointers);
    call.setGroup(move.group);
    call.setTarget(move.targetGroup);
    call.setInCount(countOf(in));
    call.setOutCount(countOf(out));
  }
  if (node.part) step::setPart(node.call.op, *node.part);
}

}  // namespace partita::backend
