// The calls of expert layers.

#include "backend/calls/fp8_products.h"
#include "backend/calls/narrow_weights.h"
#include "backend/graph/view.h"
#include "backend/step/builder.h"
#include "backend/step/overlap_hazards.h"
#include "ir/dialect/annotations.h"

namespace partita::backend {
namespace {

// The factors that count the rows: the bound, and the tokens.
Factors leadOf(const Operand& rows) {
  return {rows.factors.begin(), rows.factors.begin() + 1 + std::ssize(rows.node->rows->tokens)};
}

template <class Op>
Op addRouted(const Lowering& into, Node& node, mlir::Operation* origin, const RoutedRows& rows,
             llvm::ArrayRef<Pointer> pointers) {
  auto call = into.builder.call<Op>(node, pointers);
  call.setLabel(ir::nameOf(origin));
  call.setTokens(countOf(rows.tokens));
  call.setSlots(rows.slots);
  call.setExperts(countOf(rows.experts));
  call.setAllExperts(rows.allExperts());
  return call;
}

// A dense [experts, tokens, width] or [tokens, experts, width], which may lack one of the two.
struct Array {
  Factors order;
  Size width, expertStride = 0, tokenStride = 0;
};

// With the tokens or the experts outermost, as in `present`. It has all of either if it has any.
Array arrayOf(const Node& node, const Factors& present, Factors tokens, const Factors& width) {
  Factors experts = node.indexed;
  const auto isThere = [&](const Factors& factors) {
    return factors.empty() || !ir::common(factors, present).empty();
  };
  const bool hasExperts = isThere(experts), hasTokens = isThere(tokens);
  if (!hasExperts) experts.clear();
  if (!hasTokens) tokens.clear();
  const bool startsWithTokens = !present.empty() && ir::has(tokens, present.front());
  Array array{
      ir::joined(startsWithTokens ? ir::joined(tokens, experts) : ir::joined(experts, tokens),
                 width),
      node.countOf(width)};
  if (hasExperts) array.expertStride = array.width * (startsWithTokens ? 1 : node.countOf(tokens));
  if (hasTokens) array.tokenStride = array.width * (startsWithTokens ? node.countOf(experts) : 1);
  return array;
}

template <class Op>
void addMove(const Lowering& into, Node& node, const RoutedRows& rows, const Pointer& in,
             const Array& array) {
  auto call = addRouted<Op>(into, node, node.op, rows, {{rows.table}, in, {&node}});
  call.setWidth(array.width);
  call.setExpertStride(array.expertStride);
  call.setTokenStride(array.tokenStride);
}

}  // namespace

void prepareRoute(const Lowering& into, Node& node) {
  addRouted<step::RouteOp>(into, node, node.op, *node.rows, {{node.operands[0].node}, {&node}});
}

void prepareRowMove(const Lowering& into, Node& node) {
  const bool dispatches = node.kind == NodeKind::Dispatch;
  const Operand source = node.operands[0];
  const Operand rows = dispatches ? Operand{&node, node.result} : source;
  const Factors& dense = dispatches ? source.factors : node.result;
  const Factors lead = leadOf(rows);
  const Factors width = ir::without(dense, ir::joined(lead, node.indexed));
  const Array array = arrayOf(node, dense, {lead.begin() + 1, lead.end()}, width);
  const Pointer in =
      densePointer(into.graph, node, source, dispatches ? array.order : ir::joined(lead, width));
  if (dispatches) {
    addMove<step::DispatchOp>(into, node, *node.rows, in, array);
  } else {
    addMove<step::CombineOp>(into, node, *rows.node->rows, in, array);
  }
}

Node* addGroupedDot(const Lowering& into, const Node& node, bool isSummed) {
  LocalGraph& graph = into.graph;
  const bool givesWeights = node.rows == nullptr;
  Operand a = node.operands[0], b = node.operands[1];
  const bool takesCodes = isFp8(a.node->type);
  const DType type = takesCodes                     ? node.type
                     : a.node->type == b.node->type ? a.node->type
                                                    : DType::F32;
  const auto widen = [&](Operand& operand) {
    if (takesCodes) return;
    operand = withValues(into, node.name, operand);
    if (operand.node->type != type)
      operand = graph.addMap(node, Function::Cast, type, {operand}, operand.factors);
  };
  widen(a);
  if (!isNarrow(b)) widen(b);
  const Factors result = node.withoutUnits(node.result);
  if (givesWeights && !result.empty() && ir::has(a.factors, result.back())) std::swap(a, b);
  const Factors lead = leadOf(a), experts = node.withoutUnits(node.indexed);

  // Weights are never copied for the order of their factors, and otherwise rows are not.
  const Factors inner =
      View(node, givesWeights ? a : b).inMemoryOrder(ir::without(a.factors, lead));
  const Factors columns = View(node, b).inMemoryOrder(
      ir::without(b.factors, ir::joined(ir::joined(lead, node.indexed), a.factors)));
  const Size k = node.countOf(inner), n = node.countOf(columns);
  const Pointer first = densePointer(graph, node, a, ir::joined(lead, inner));
  const std::optional<NarrowMatrix> narrow = narrowMatrixOf(node, b, experts, inner, columns);
  if (!narrow) widen(b);
  if (takesCodes) b = withSumsInnermost(into, node, b, experts, columns, inner);
  const Matrix second =
      narrow ? narrow->matrix
      : givesWeights
          ? Matrix{densePointer(graph, node, b, ir::joined(lead, columns)), false, n, k * n}
          : matrixOf(graph, node, b, experts, inner, columns);

  // A later part of an exchange adds to what the one before it wrote.
  const bool adds = node.operands.size() > 2;
  Node* out = addResult(graph, node, type == node.type && !isSummed ? type : DType::F32,
                        ir::joined(givesWeights ? ir::joined(experts, inner) : lead, columns));
  Node* written = adds ? node.operands[2].node->operands[0].node : out;
  const RoutedRows& rows = givesWeights ? *a.node->rows : *node.rows;
  auto call = addRouted<step::GroupedMatmulOp>(into, *out, node.op, rows,
                                               {{rows.table}, first, second.first, {written}});
  call.setN(n);
  call.setK(k);
  call.setPitchA(k);
  call.setPitchB(second.pitch);
  call.setPitchOut(n);
  call.setExpertStride(second.batchStride);
  call.setGivesWeights(givesWeights);
  call.setTransposeB(second.isTransposed);
  call.setAdds(adds);
  if (narrow) call.setNarrowB(narrow->rows);
  if (node.part) step::setPart(call, *node.part);
  return written;
}

}  // namespace partita::backend
