// Gives the readers of narrow weights their bytes, or else their values.

#include "backend/calls/lookups.h"
#include "backend/calls/narrow_weights.h"
#include "backend/graph/narrow_rows.h"
#include "backend/graph/view.h"
#include "backend/step/builder.h"

namespace partita::backend {
namespace {

bool isLookedThrough(const Node& node) { return isView(node) && !node.isStored; }

Node* bytesOf(const Node& widen) { return widen.operands[0].node; }
Factors rowsOf(const Node& widen) { return ir::without(widen.result, widen.indexed); }
Dims columnsOf(const Node& widen) { return ir::pick(widen.dims, widen.indexed); }
int64_t piecesOf(const Node& widen) { return bytesOf(widen)->dims.end()[-2].size; }

// Widens the rows that are picked, or all of them, into `out`.
void addWidening(const Lowering& into, const Node& widen, Node* picks, const Size& rows, Node out) {
  const Operand bytes = wholeOperand(bytesOf(widen));
  const Pointer in = densePointer(into.graph, {.dims = bytes.node->shape(), .name = out.name},
                                  bytes, bytes.factors);
  out.kind = NodeKind::Library;
  out.type = widen.type;
  out.isStored = true;
  Node* values = into.graph.add(std::move(out));
  auto call = into.builder.call<step::WidenOp>(*values, {in, {picks}, {values}});
  const Dims columns = columnsOf(widen);
  call.setNarrow(widen.narrow);
  call.setRows(rows * piecesOf(widen));
  call.setColumns(*quotientOf(countOf(columns), piecesOf(widen)));
  if (const std::optional<Size> begin = beginWithinGroup(columns, widen.narrow))
    call.setSliceBegin(begin);
}

Node* addValues(const Lowering& into, const std::string& name, const Node& node) {
  LocalGraph& graph = into.graph;
  if (node.kind != NodeKind::Widen) {
    Node view = node;
    view.operands[0].node = addValues(into, name, *node.operands[0].node);
    return graph.add(std::move(view));
  }
  const Factors rows = rowsOf(node), order = ir::joined(rows, node.indexed);
  addWidening(into, node, nullptr, node.countOf(rows),
              {.dims = node.dims, .operands = node.operands, .result = order, .name = name});
  Node* values = graph.order.back();
  if (order == node.result) return values;
  return graph.add({.type = node.type,
                    .dims = node.dims,
                    .operands = {{values, order}},
                    .result = node.result,
                    .name = name});
}

// False unless it looks up whole rows.
bool widenPickedRows(const Lowering& into, Node& gather) {
  Node* table = gather.operands[0].node;
  if (table->kind != NodeKind::Widen || piecesOf(*table) != 1) return false;
  const Factors factors = gather.operands[0].factors;
  return lookUpWithCall(into, gather, ir::pick(factors, rowsOf(*table)),
                        ir::pick(factors, table->indexed), table->operands[0],
                        [&](Node* picks, const Size& rows, Node out) {
                          addWidening(into, *table, picks, rows, std::move(out));
                        });
}

}  // namespace

bool isNarrow(const Operand& operand) {
  const Node* node = operand.node;
  while (isLookedThrough(*node)) node = node->operands[0].node;
  return node->kind == NodeKind::Widen;
}

std::optional<NarrowMatrix> narrowMatrixOf(const Node& dot, const Operand& operand,
                                           const Factors& batch, const Factors& inner,
                                           const Factors& columns) {
  Node* widen = operand.node;
  Index index = loopIndexOf(dot, operand);
  for (; isLookedThrough(*widen); widen = widen->operands[0].node)
    index = indexInOperand(*widen, index);
  if (widen->kind != NodeKind::Widen) return std::nullopt;
  const NarrowRows& rows = widen->narrow;
  Node row{.kind = NodeKind::Scratch, .dims = widen->dims, .result = widen->indexed};
  if (piecesOf(*widen) != 1 || rows.group % kNarrowGroup != 0 ||
      beginWithinGroup(row.shape(), rows))
    return std::nullopt;
  Index inBytes = ir::pick(index, rowsOf(*widen));
  inBytes.resize(inBytes.size() + 2);
  const View across(dot, &row, ir::pick(index, row.result)), down(dot, bytesOf(*widen), inBytes);

  const int64_t word = byteWidth(kNarrowWord);
  const auto reads = [&](const Factors& ofRows, const Factors& ofColumns) {
    const auto lacks = [](const View& view, const Factors& some) {
      return view.strideOf(some) == Size(0);
    };
    return !ofColumns.empty() && across.isDense(ofColumns) &&
           dot.countOf(ofColumns) == countOf(row.shape()) && lacks(across, ofRows) &&
           lacks(across, batch) && lacks(down, ofColumns) && down.strideOf(batch) &&
           (ofRows.empty() || down.strideOf(ofRows) == Size(rows.rowBytes() / word));
  };
  const bool isTransposed = reads(columns, inner);
  if (!isTransposed && !reads(inner, columns)) return std::nullopt;
  return NarrowMatrix{{down.use(), isTransposed, rows.rowBytes(), *down.strideOf(batch) * word},
                      rows};
}

Operand withValues(const Lowering& into, const std::string& name, const Operand& operand) {
  if (!isNarrow(operand)) return operand;
  return {addValues(into, name, *operand.node), operand.factors};
}

void widenOperands(const Lowering& into, Node& node) {
  if (isLookedThrough(node) || (node.kind == NodeKind::Gather && widenPickedRows(into, node)))
    return;
  for (Operand& operand : node.operands) operand = withValues(into, node.name, operand);
}

}  // namespace partita::backend
