#include "backend/calls/fp8_products.h"

#include "backend/calls/narrow_weights.h"
#include "backend/graph/view.h"
#include "backend/step/builder.h"

namespace partita::backend {
namespace {

constexpr int64_t kRun = 16;
// It holds any code times any scale.
constexpr DType kWidened = DType::BF16;

bool isRun(const Node& user, const Factors& factors) {
  return !factors.empty() && user.countOf(factors).isMultipleOf(kRun);
}

// Both are over the factors of whoever reads their product.
struct ScaledCodes {
  Operand codes, scales;
};

std::optional<ScaledCodes> asScaledCodes(const Operand& operand) {
  const Node& node = *operand.node;
  if (node.kind != NodeKind::Map || node.function != Function::Rescale ||
      !isFp8(node.operands[0].node->type)) {
    return std::nullopt;
  }
  Factors inReader(node.dims.size());
  for (auto [own, factor] : llvm::zip(node.result, operand.factors)) inReader[own] = factor;
  const auto moved = [&](const Operand& each) {
    return Operand{each.node, ir::pick(inReader, each.factors)};
  };
  return ScaledCodes{moved(node.operands[0]), moved(node.operands[1])};
}

void takeCodesOfDot(LocalGraph& graph, Node& dot) {
  const std::optional<ScaledCodes> lhs = asScaledCodes(dot.operands[0]);
  const std::optional<ScaledCodes> rhs = asScaledCodes(dot.operands[1]);
  if (!lhs || !rhs || !isMatrixProduct(dot)) return;
  const Factors summed = ir::without(rhs->codes.factors, dot.result);
  if (ir::sorted(lhs->scales.factors) != ir::sorted(summed) || rhs->scales.factors != summed)
    return;
  dot.operands = {
      lhs->codes, rhs->codes,
      graph.addMap(dot, Function::Rescale, DType::F32, {lhs->scales, rhs->scales}, summed)};
}

// As asScaledCodes, but a dispatch of scaled codes becomes one of each.
std::optional<ScaledCodes> asScaledRows(LocalGraph& graph, const Operand& rows) {
  const Node& dispatch = *rows.node;
  if (dispatch.kind != NodeKind::Dispatch) return asScaledCodes(rows);
  const std::optional<ScaledCodes> values = asScaledCodes(dispatch.operands[0]);
  if (!values) return std::nullopt;
  const Factors width = ir::without(values->codes.factors, values->scales.factors);
  const auto dispatched = [&](const Operand& some, const Factors& lacked) {
    Node move = dispatch;
    move.type = some.node->type;
    move.operands = {some};
    move.result = ir::without(dispatch.result, lacked);
    Factors factors;
    for (auto [own, factor] : llvm::zip(dispatch.result, rows.factors)) {
      if (!ir::has(lacked, own)) factors.push_back(factor);
    }
    return Operand{graph.add(std::move(move)), factors};
  };
  return ScaledCodes{dispatched(values->codes, {}), dispatched(values->scales, width)};
}

// The node comes to scale the rows that a product of codes gives.
void takeCodesOfGroupedDot(LocalGraph& graph, Node& node,
                           std::map<Operand, std::optional<ScaledCodes>>& knownRows) {
  const std::optional<ScaledCodes> weights = asScaledCodes(node.operands[1]);
  if (node.rows == nullptr || !weights || node.type == DType::F32) return;
  const Factors& ofRows = node.operands[0].factors;
  if (!isRun(node, ir::without(ofRows, node.result)) ||
      !isRun(node, ir::without(node.result, ofRows))) {
    return;
  }
  const auto [known, isNew] = knownRows.try_emplace(node.operands[0]);
  if (isNew) known->second = asScaledRows(graph, node.operands[0]);
  if (!known->second) return;
  const auto& [codes, rowScales] = *known->second;
  Node product = node;
  product.type = kWidened;
  product.operands = {codes, weights->codes};
  const Operand sums{graph.add(std::move(product)), node.result};
  const Operand scales = graph.addMap(node, Function::Rescale, DType::F32,
                                      {rowScales, weights->scales}, rowScales.factors);
  node.kind = NodeKind::Map;
  node.function = Function::Rescale;
  node.operands = {sums, scales};
  node.op = nullptr;
  node.isStored = false;
}

// A dispatch would run whether or not anything reads it.
void dropUnreadScalings(LocalGraph& graph) {
  llvm::DenseSet<const Node*> read, dropped;
  for (const Output& output : graph.outputs) read.insert(output.node);
  for (const Node* node : llvm::reverse(graph.order)) {
    const bool mayGo = node->kind == NodeKind::Dispatch ||
                       (node->kind == NodeKind::Map && node->function == Function::Rescale);
    if (mayGo && !read.contains(node)) {
      dropped.insert(node);
      continue;
    }
    for (const Operand& operand : node->operands) read.insert(operand.node);
  }
  std::erase_if(graph.order, [&](const Node* node) { return dropped.contains(node); });
}

bool isAligned(const Matrix& matrix) {
  return matrix.pitch.isMultipleOf(kRun) && matrix.first.offset.isMultipleOf(kRun) &&
         matrix.batchStride.isMultipleOf(kRun);
}

// `scales` has one for each summed row, or no node.
Operand transposed(const Lowering& into, const Node& user, Operand codes, const Factors& batch,
                   const Factors& kept, const Factors& summed, const Operand& scales) {
  LocalGraph& graph = into.graph;
  Matrix matrix = matrixOf(graph, user, codes, batch, summed, kept);
  if (matrix.isTransposed || !isAligned(matrix)) {
    codes = storedCopy(graph, user, codes, ir::joined(ir::joined(batch, summed), kept));
    matrix = matrixOf(graph, user, codes, batch, summed, kept);
  }
  const Pointer byRow = scales.node ? densePointer(graph, user, scales, summed) : Pointer();
  const Factors order = ir::joined(ir::joined(batch, kept), summed);
  Node* out = addResult(graph, user, codes.node->type, order);
  out->operands = {codes};
  out->rows = nullptr;
  // The planner charges a launch to the op whose name it bears, for each microbatch.
  if (isCastWeight(*codes.node) || (codes.node->kind == NodeKind::Scratch && !scales.node &&
                                    isCastWeight(*codes.node->operands[0].node))) {
    out->name = codes.node->name;
  }
  auto call = into.builder.call<step::TransposeOp>(*out, {matrix.first, byRow, {out}});
  call.setBatch(user.countOf(batch));
  call.setRows(user.countOf(summed));
  call.setColumns(user.countOf(kept));
  call.setPitch(matrix.pitch);
  call.setStride(matrix.batchStride);
  return {out, order};
}

bool liesAlong(const Node& user, const Operand& operand, const Factors& factors) {
  const View view(user, operand);
  return view.isDense({view.inMemoryOrder(factors).back()});
}

// The largest of the terms' scales multiplies the sums, and the rest go into the gradient's
// exponents as it is transposed. Only terms 2^29 times smaller than that allows are lost.
void foldScales(const Lowering& into, Product& product, const Factors& summed) {
  Node& dot = *product.dot;
  const Operand scales = dot.operands[2];
  const Operand largest{into.graph.add({.kind = NodeKind::Reduce,
                                        .dims = scales.node->shape(),
                                        .operands = {wholeOperand(scales.node)},
                                        .name = dot.name,
                                        .reduction = Reduction::Max,
                                        .isStored = true}),
                        {}};
  const Operand shares =
      into.graph.addMap(dot, Function::Div, DType::F32, {scales, largest}, summed);
  Operand& gradient = product.lhs.node->type == DType::F8E5M2 ? product.lhs : product.rhs;
  const Factors kept = View(dot, gradient).inMemoryOrder(ir::without(gradient.factors, summed));
  gradient = transposed(into, dot, gradient, {}, kept, summed, shares);
  dot.operands[2] = largest;
}

bool suitsLibrary(const Product& product) {
  const Node& dot = *product.dot;
  const Factors result = dot.withoutUnits(dot.result);
  const Factors both = dot.withoutUnits(ir::common(product.lhs.factors, product.rhs.factors));
  if (!ir::common(both, result).empty() || !isRun(dot, both)) return false;
  const bool keepsRows = dot.operands.size() == 2 && liesAlong(dot, product.lhs, both);
  return isRun(dot, ir::common(result, product.rhs.factors)) &&
         (keepsRows || isRun(dot, ir::common(result, product.lhs.factors)));
}

// Not shared, so that it is the codes that wait for the backward pass.
Operand widened(LocalGraph& graph, const Node& dot, const Operand& codes, DType type = kWidened) {
  if (!isFp8(codes.node->type)) return codes;
  const Operand whole = wholeOperand(codes.node);
  return {graph.add({.type = type,
                     .dims = codes.node->shape(),
                     .operands = {whole},
                     .result = whole.factors,
                     .name = dot.name,
                     .function = Function::Cast}),
          codes.factors};
}

// The call scales each column of the sums by the scale of its row of the weight.
void multiplyByNarrow(const Lowering& into, Product product) {
  const Node& dot = *product.dot;
  const View weight(dot, product.rhs);
  const Factors summed = weight.inMemoryOrder(ir::common(product.lhs.factors, product.rhs.factors));
  const Factors columns = weight.inMemoryOrder(ir::without(product.rhs.factors, summed));
  const std::optional<NarrowMatrix> narrow =
      into.target == Target::Cuda && suitsLibrary(product)
          ? narrowMatrixOf(dot, product.rhs, {}, dot.withoutUnits(summed),
                           dot.withoutUnits(columns))
          : std::nullopt;
  if (narrow && narrow->matrix.isTransposed && narrow->rows.groups() == 1) {
    const Factors rows =
        View(dot, product.lhs).inMemoryOrder(ir::without(product.lhs.factors, summed));
    product.lhs = withSumsInnermost(into, dot, product.lhs, {}, rows, summed);
  } else {
    product.lhs = widened(into.graph, dot, product.lhs, product.rhs.node->type);
  }
  prepareMatmul(into, product);
}

}  // namespace

void takeCodes(LocalGraph& graph) {
  if (llvm::none_of(graph.order, [](const Node* node) { return isFp8(node->type); })) return;
  std::map<Operand, std::optional<ScaledCodes>> knownRows;
  for (Node* node : std::exchange(graph.order, {})) {
    if (node->kind == NodeKind::Piece) graph.forgetShared();
    if (node->kind == NodeKind::Dot) takeCodesOfDot(graph, *node);
    if (node->kind == NodeKind::GroupedDot) takeCodesOfGroupedDot(graph, *node, knownRows);
    graph.order.push_back(node);
  }
  graph.forgetShared();
  dropUnreadScalings(graph);
}

bool isCastWeight(const Node& node) {
  return isFp8(node.type) && node.kind == NodeKind::Map && node.function == Function::Mul &&
         node.operands[0].node->kind == NodeKind::Weight;
}

Operand withSumsInnermost(const Lowering& into, const Node& product, const Operand& codes,
                          const Factors& batch, const Factors& kept, const Factors& summed) {
  if (!liesAlong(product, codes, summed))
    return transposed(into, product, codes, batch, kept, summed, {});
  const Matrix matrix = matrixOf(into.graph, product, codes, batch, kept, summed);
  if (!matrix.isTransposed && isAligned(matrix)) return codes;
  return storedCopy(into.graph, product, codes, ir::joined(ir::joined(batch, kept), summed));
}

void prepareFp8Matmul(const Lowering& into, Product product) {
  if (isNarrow(product.rhs) && isFp8(product.lhs.node->type))
    return multiplyByNarrow(into, product);
  Node& dot = *product.dot;
  const bool hasScales = dot.operands.size() > 2;
  const bool areCodes = isFp8(product.lhs.node->type) && isFp8(product.rhs.node->type);
  if (into.target != Target::Cuda || !areCodes || !suitsLibrary(product)) {
    product.lhs = hasScales ? into.graph.addMap(dot, Function::Rescale, kWidened,
                                                {product.lhs, dot.operands[2]}, product.lhs.factors)
                            : widened(into.graph, dot, product.lhs);
    product.rhs = widened(into.graph, dot, product.rhs);
    dot.operands.resize(2);
    return prepareMatmul(into, product);
  }
  const Factors summed =
      View(dot, product.rhs).inMemoryOrder(ir::common(product.lhs.factors, product.rhs.factors));
  if (hasScales) foldScales(into, product, summed);
  for (Operand* codes : {&product.lhs, &product.rhs}) {
    const Factors kept = View(dot, *codes).inMemoryOrder(ir::without(codes->factors, summed));
    *codes = withSumsInnermost(into, dot, *codes, {}, kept, summed);
  }
  prepareMatmul(into, product);
}

}  // namespace partita::backend
