// A few of the largest floats are picked one after another, as a router's are. Others are sorted.

#include "backend/calls/calls.h"
#include "backend/step/builder.h"
#include "base/support/error.h"

namespace partita::backend {

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::TopKOp op) {
  constexpr int64_t kMostPicked = 16;
  const Factors scored = node.ownFactors(0), ranks = node.newFactors();
  const Factors rows = ir::without(node.result, ranks);
  const Size width = node.countOf(scored), count = node.countOf(ranks);
  const Pointer scores = densePointer(into.graph, node, node.operands[0], ir::joined(rows, scored));
  const auto setSizes = [&](auto call) {
    call.setRows(node.countOf(rows));
    call.setWidth(width);
    call.setCount(count);
    return call;
  };
  if (!std::in_range<int32_t>(width.largest())) {
    refuse(node.name, ": cannot sort ", width.largest(), " values, which is over 2^31");
  }
  const bool picks =
      !op.getSmallest() && count.largest() <= kMostPicked && isFloat(node.operands[0].node->type);
  Node* scratch =
      picks ? nullptr
            : into.graph.addScratch(DType::I32, 2 * (node.countOf(rows) * width).largest());
  Node* out = addResult(into.graph, node, DType::I64, ir::joined(rows, ranks));
  if (picks) {
    setSizes(into.builder.call<step::TopKOp>(*out, {scores, {out}}));
  } else {
    setSizes(into.builder.call<step::SortOp>(*out, {scores, {out}, {scratch}}))
        .setAscending(op.getSmallest());
  }
  return {out};
}

}  // namespace partita::backend
