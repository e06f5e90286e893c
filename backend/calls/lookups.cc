#include "backend/calls/lookups.h"

#include "backend/graph/view.h"
#include "backend/step/builder.h"

namespace partita::backend {

bool lookUpWithCall(const Lowering& into, Node& gather, const Factors& rows, const Factors& columns,
                    const Operand& source, AddLookup addCall) {
  const Operand indices = gather.operands[1];
  if (rows != gather.indexed || !ir::common(columns, indices.factors).empty()) return false;
  const Factors lookups = ir::without(gather.result, columns), order = ir::joined(lookups, columns);
  Node picking = gather;
  picking.kind = NodeKind::TableRow;
  picking.type = DType::I64;
  picking.operands = {indices};
  picking.result = lookups;
  picking.isStored = true;
  picking.faultSlot = into.graph.addFaultSlot();
  picking.seat = {};
  Node* picks = into.graph.add(std::move(picking));
  addCall(picks, gather.countOf(lookups),
          {.dims = gather.dims,
           .operands = {source, {picks, lookups}},
           .result = order,
           .name = gather.name});
  const Node was = gather;
  becomeView(gather, {into.graph.order.back(), order}, was.dims, was.result);
  gather.isStored = was.isStored;
  gather.seat = was.seat;
  return true;
}

bool lookUpInTiedTable(const Lowering& into, Node& gather, const Readers& readers) {
  // A smaller table stays in the caches, where packing gains little.
  constexpr int64_t kLeastElements = 1 << 18;
  const Operand table = gather.operands[0];
  if (into.target != Target::Cpu || table.node->kind != NodeKind::Weight ||
      !isFloat(table.node->type) || table.node->type != gather.type ||
      table.node->seat.joint != nullptr ||
      gather.countOf(table.factors).largest() < kLeastElements ||
      readers.lookup(table.node).size() < 2) {
    return false;
  }
  const Factors columns = ir::without(table.factors, gather.indexed);
  if (table.factors != ir::joined(gather.indexed, columns)) return false;
  const Size width = gather.countOf(columns);
  const auto addCall = [&](Node* picks, const Size& rows, Node out) {
    out.kind = NodeKind::Library;
    out.type = table.node->type;
    out.isStored = true;
    Node* values = into.graph.add(std::move(out));
    auto call = into.builder.call<step::WidenOp>(*values, {{table.node}, {picks}, {values}});
    call.setNarrow({NarrowFormat::None, width.largest(), width.largest()});
    call.setRows(rows);
    call.setColumns(width);
  };
  return lookUpWithCall(into, gather, Factors(gather.indexed), columns, table, addCall);
}

}  // namespace partita::backend
