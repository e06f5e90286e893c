// out[batch, rows, width] gets updates[batch, lookups, width] added at rows[batch, lookups].

#include "backend/calls/calls.h"
#include "backend/graph/spelling.h"
#include "backend/graph/view.h"
#include "base/support/error.h"

namespace partita::backend {

void prepareScatter(LocalGraph& graph, Node& node) {
  const Operand& updates = node.operands[0];
  const Operand& indices = node.operands[1];
  const Factors indexed = node.newFactors();
  const Factors batch = ir::common(node.result, indices.factors);
  const Factors lookups = ir::without(updates.factors, node.result);
  const Factors width = ir::without(ir::without(node.result, indexed), batch);

  Node* faultSlot = graph.addScratch(DType::I64, 1);
  Node* rows = graph.add({.kind = NodeKind::TableRow,
                          .type = DType::I64,
                          .dims = node.dims,
                          .operands = {indices},
                          .result = ir::joined(batch, lookups),
                          .name = node.name,
                          .op = node.op,
                          .indexed = indexed,
                          .wraps = node.wraps,
                          .isStored = true,
                          .faultSlot = faultSlot});
  const Pointer first = densePointer(graph, node, updates, ir::joined(rows->result, width));
  Node* out = graph.add({.kind = NodeKind::Scatter,
                         .dims = node.dims,
                         .operands = node.operands,
                         .result = ir::joined(ir::joined(batch, indexed), width),
                         .name = node.name,
                         .isStored = true});
  out->call = {concat("step.scatterAdd({.type = ", enumText(updates.node->type), ", .batch = ",
                      node.countOf(batch).text(), ", .lookups = ", node.countOf(lookups).text(),
                      ", .rows = ", node.countOf(indexed).text(),
                      ", .width = ", node.countOf(width).text(), "},\n                @, @, @);"),
               {first, {rows}, written(out)},
               {Work::Kind::Scatter, updates.node->usualBytes(), out->usualBytes()}};
  becomeView(node, {out, out->result}, out->dims, Factors(node.result));
}

}  // namespace partita::backend
