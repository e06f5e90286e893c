// out[batch, rows, width] gets updates[batch, lookups, width] added at rows[batch, lookups].

#include "backend/calls/calls.h"
#include "backend/step/builder.h"

namespace partita::backend {

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::ScatterAddOp op) {
  LocalGraph& graph = into.graph;
  const Operand& updates = node.operands[0];
  const Operand& indices = node.operands[1];
  const Factors indexed = node.newFactors();
  const Factors batch = ir::common(node.result, indices.factors);
  const Factors lookups = ir::without(updates.factors, node.result);
  const Factors width = ir::without(ir::without(node.result, indexed), batch);

  Node* faultSlot = graph.addFaultSlot();
  Node* rows = graph.add({.kind = NodeKind::TableRow,
                          .type = DType::I64,
                          .dims = node.dims,
                          .operands = {indices},
                          .result = ir::joined(batch, lookups),
                          .name = node.name,
                          .op = node.op,
                          .indexed = indexed,
                          .wraps = op.getWrap(),
                          .isStored = true,
                          .faultSlot = faultSlot});
  const Pointer first = densePointer(graph, node, updates, ir::joined(rows->result, width));
  Node* out = addResult(graph, node, DType::F32, ir::joined(ir::joined(batch, indexed), width));
  auto call = into.builder.call<step::ScatterAddOp>(*out, {first, {rows}, {out}});
  call.setBatch(node.countOf(batch));
  call.setLookups(node.countOf(lookups));
  call.setRows(node.countOf(indexed));
  call.setWidth(node.countOf(width));
  return {out};
}

}  // namespace partita::backend
