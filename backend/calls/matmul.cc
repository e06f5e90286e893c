// A dot as out[batch, rows, columns] = lhs[batch, rows, inner] . rhs[batch, inner, columns].

#include "backend/calls/narrow_weights.h"
#include "backend/graph/padding.h"
#include "backend/graph/view.h"
#include "backend/step/builder.h"

namespace partita::backend {
namespace {

struct ProductFactors {
  Factors batch, rows, columns, inner;
};

ProductFactors classify(const Node& dot, const Operand& lhs, const Operand& rhs) {
  const Factors result = dot.withoutUnits(dot.result);
  const Factors both = dot.withoutUnits(ir::common(lhs.factors, rhs.factors));
  return {.batch = ir::common(result, both),
          .rows = ir::without(result, rhs.factors),
          .columns = ir::without(result, lhs.factors),
          .inner = ir::without(both, result)};
}

int64_t paddedPitch(const Node& dot, const Factors& columns, DType type) {
  const Size count = dot.countOf(columns);
  if (columns.size() != 1 || count.isMultipleOf(rowAlignment(byteWidth(type)))) return 0;
  return backend::paddedPitch(count.largest());
}

std::optional<Matrix> asMatrix(const Node& dot, const Operand& operand, const Factors& batch,
                               const Factors& rows, const Factors& columns) {
  const View view(dot, operand);
  const std::optional<Size> batchStride = view.strideOf(batch);
  const std::optional<Size> down = view.strideOf(rows);
  const std::optional<Size> across = view.strideOf(columns);
  if (!view.isUsable() || !batchStride || !down || !across) return std::nullopt;
  if (view.isDense(columns) && (rows.empty() || *down != 0)) {
    return Matrix{view.use(), false, rows.empty() ? dot.countOf(columns) : *down, *batchStride};
  }
  if (view.isDense(rows) && *across != 0) return Matrix{view.use(), true, *across, *batchStride};
  return std::nullopt;
}

// What a kernel is yet to write for this product may as well have such rows. A collective's result
// is dense, and is copied if the product multiplies each element by enough `others` to gain.
Operand withPaddedRows(LocalGraph& graph, const Node& dot, const Operand& operand,
                       const std::vector<Factors>& groups, const Factors& others) {
  constexpr int64_t kWorthCopying = 256;
  if (operand.factors.size() < 2) return operand;
  Node& node = *operand.node;
  const Factors last = {operand.factors.back()};
  const int64_t pitch = llvm::is_contained(groups, last) ? paddedPitch(dot, last, node.type) : 0;
  if (node.isGenerated() && !node.isStored && !isView(node)) node.pitch = pitch;
  if (pitch == 0 || node.kind != NodeKind::Collective || node.type == DType::F32 ||
      dot.countOf(others).usual() < kWorthCopying) {
    return operand;
  }
  Operand copy = storedCopy(graph, dot, operand, operand.factors);
  copy.node->pitch = pitch;
  return copy;
}

// If it needs a copy, that keeps the innermost factor innermost. A CPU's products take either way
// up at one speed, while its kernels transpose slowly.
Matrix matrixEitherWayUp(LocalGraph& graph, const Node& dot, const Operand& operand,
                         const Factors& batch, const Factors& rows, const Factors& columns) {
  const bool liesAlongRows =
      !rows.empty() && !columns.empty() && View(dot, operand).isDense({rows.back()});
  if (!liesAlongRows || asMatrix(dot, operand, batch, rows, columns))
    return matrixOf(graph, dot, operand, batch, rows, columns);
  const Operand copy =
      storedCopy(graph, dot, operand, ir::joined(ir::joined(batch, columns), rows));
  return *asMatrix(dot, copy, batch, rows, columns);
}

// Gives `out` the seat of what the product computes, if the library can write there. Returns the
// pitch of its rows.
std::optional<Size> takeSeatOf(const Product& product, Node& out, const ProductFactors& factors) {
  const Seat& seat = product.last->seat;
  if (seat.joint == nullptr || seat.joint->type != out.type || !factors.batch.empty() ||
      product.residual) {
    return std::nullopt;
  }
  Strides byFactor(out.dims.size(), 0);
  for (auto [factor, stride] : llvm::zip(product.result, seat.strides)) byFactor[factor] = stride;
  Node seated = out;
  seated.pitch = 0;
  seated.seat = {seat.joint, seat.start, ir::pick(byFactor, out.result)};
  const std::optional<Matrix> matrix =
      asMatrix(out, {&seated, out.result}, {}, factors.rows, factors.columns);
  if (!matrix || matrix->isTransposed) return std::nullopt;
  out = std::move(seated);
  return matrix->pitch;
}

}  // namespace

Matrix matrixOf(LocalGraph& graph, const Node& dot, const Operand& operand, const Factors& batch,
                const Factors& rows, const Factors& columns) {
  if (std::optional<Matrix> matrix = asMatrix(dot, operand, batch, rows, columns)) return *matrix;
  const Operand copy =
      storedCopy(graph, dot, operand, ir::joined(ir::joined(batch, rows), columns));
  return *asMatrix(dot, copy, batch, rows, columns);
}

bool isMatrixProduct(const Node& dot) {
  const ProductFactors factors = classify(dot, dot.operands[0], dot.operands[1]);
  return isFloat(dot.type) && !factors.inner.empty() &&
         !(factors.rows.empty() && factors.columns.empty());
}

void prepareMatmul(const Lowering& into, const Product& product) {
  const auto& [graph, builder, target] = into;
  const Node dot = *product.dot;
  const bool takesCodes = isFp8(product.lhs.node->type);
  const DType type = takesCodes || product.lhs.node->type == product.rhs.node->type
                         ? product.lhs.node->type
                         : DType::F32;
  const DType outType =
      (takesCodes || type == dot.type) && !product.accumulates ? dot.type : DType::F32;
  const auto widened = [&](Operand operand) {
    if (takesCodes) return operand;
    operand = withValues(into, dot.name, operand);
    if (operand.node->type == type) return operand;
    return graph.addMap(dot, Function::Cast, type, {operand}, operand.factors);
  };
  Operand lhs = widened(product.lhs);
  Operand rhs = isNarrow(product.rhs) ? product.rhs : widened(product.rhs);

  // Each group of factors follows an operand that has it, so that weights are never copied.
  const View lhsView(dot, lhs);
  const View rhsView(dot, rhs);
  const View& leader = lhsView.isWeight() ? lhsView : rhsView;
  auto [batch, rows, columns, inner] = classify(dot, lhs, rhs);
  batch = leader.inMemoryOrder(batch);
  inner = leader.inMemoryOrder(inner);
  rows = lhsView.inMemoryOrder(rows);
  columns = rhsView.inMemoryOrder(columns);
  const Factors order = ir::joined(ir::joined(batch, rows), columns);

  const std::optional<NarrowMatrix> narrow = narrowMatrixOf(dot, rhs, batch, inner, columns);
  if (!narrow) rhs = widened(rhs);
  if (target == Target::Cuda) {
    lhs = withPaddedRows(graph, dot, lhs, {rows, inner}, columns);
    if (!narrow) rhs = withPaddedRows(graph, dot, rhs, {inner, columns}, rows);
  }
  const auto matrix = target == Target::Cpu ? matrixEitherWayUp : matrixOf;
  Matrix a = matrix(graph, dot, lhs, batch, rows, inner);
  if (narrow && a.isTransposed) {
    lhs = storedCopy(graph, dot, lhs, ir::joined(ir::joined(batch, rows), inner));
    a = matrixOf(graph, dot, lhs, batch, rows, inner);
  }
  const Matrix b = narrow ? narrow->matrix : matrix(graph, dot, rhs, batch, inner, columns);
  const auto addend = [&](const std::optional<Operand>& operand, const Factors& factors) {
    return operand ? densePointer(graph, dot, withValues(into, dot.name, *operand), factors)
                   : Pointer();
  };
  const Pointer bias = addend(product.bias, columns);
  const Pointer residual = addend(product.residual, order);

  const bool mayPad = target == Target::Cuda && !product.residual;
  Node* out = graph.add({.kind = NodeKind::Dot,
                         .type = outType,
                         .dims = dot.dims,
                         .operands = {lhs, rhs},
                         .result = order,
                         .name = product.last->name,
                         .isStored = true,
                         .pitch = mayPad ? paddedPitch(dot, columns, type) : 0});
  for (const std::optional<Operand>& operand : {product.bias, product.residual}) {
    if (operand) out->operands.push_back(*operand);
  }

  const Seat seat = product.last->seat;
  const std::optional<Size> seatPitch = takeSeatOf(product, *out, {batch, rows, columns, inner});

  const Pointer scale{dot.operands.size() > 2 ? dot.operands[2].node : nullptr};
  auto call = builder.call<step::MatmulOp>(*out, {a.first, b.first, bias, residual, scale, {out}});
  call.setLabel(dot.name);
  call.setBatch(dot.countOf(batch));
  call.setM(dot.countOf(rows));
  call.setN(dot.countOf(columns));
  call.setK(dot.countOf(inner));
  call.setTransposeA(a.isTransposed);
  call.setTransposeB(b.isTransposed);
  call.setPitchA(a.pitch);
  call.setPitchB(b.pitch);
  call.setPitchOut(seatPitch.value_or(out->pitch != 0 ? out->pitch : dot.countOf(columns)));
  call.setStrideA(a.batchStride);
  call.setStrideB(b.batchStride);
  call.setActivation(product.activation);
  if (narrow) call.setNarrowB(narrow->rows);
  if (product.accumulates) addsUpInPlace(into, *out);
  becomeView(*product.last, {out, order}, dot.dims, product.result);
  // If the call could not write to the seat, a kernel copies.
  if (seat.joint != nullptr && !seatPitch) {
    product.last->seat = seat;
    product.last->isStored = true;
  }
}

}  // namespace partita::backend
