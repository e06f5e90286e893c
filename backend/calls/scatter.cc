// out[batch, rows, width] takes in updates[batch, lookups, width] at rows[batch, lookups].

#include "backend/calls/calls.h"
#include "backend/step/builder.h"

namespace partita::backend {
namespace {

// Returns the result, whose call has its sizes.
template <class Call>
Node* addScatter(const Lowering& into, const Node& node, DType type, bool wraps) {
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
                          .wraps = wraps,
                          .isStored = true,
                          .faultSlot = faultSlot});
  const Pointer first = densePointer(graph, node, updates, ir::joined(rows->result, width));
  Node* out = addResult(graph, node, type, ir::joined(ir::joined(batch, indexed), width));
  auto call = into.builder.call<Call>(*out, {first, {rows}, {out}});
  call.setBatch(node.countOf(batch));
  call.setLookups(node.countOf(lookups));
  call.setRows(node.countOf(indexed));
  call.setWidth(node.countOf(width));
  return out;
}

}  // namespace

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::ScatterAddOp op) {
  return {addScatter<step::ScatterAddOp>(into, node, DType::F32, op.getWrap())};
}

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::ScatterOp op) {
  Node* out = addScatter<step::ScatterOp>(into, node, isFloat(node.type) ? DType::F32 : node.type,
                                          op.getWrap());
  llvm::cast<step::ScatterOp>(out->call.op).setReduction(static_cast<Reduction>(op.getCombiner()));
  return {out};
}

}  // namespace partita::backend
