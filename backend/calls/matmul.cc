// A dot as out[batch, rows, columns] = lhs[batch, rows, inner] . rhs[batch, inner, columns].

#include <numeric>

#include "backend/calls/calls.h"
#include "backend/graph/spelling.h"
#include "backend/graph/view.h"
#include "base/support/error.h"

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

// cuBLASLt is several times slower unless rows start at multiples of 16 bytes.
int64_t paddedPitch(const Node& dot, const Factors& columns, DType type) {
  constexpr int64_t kWorthPadding = 64;
  const int64_t alignment = 16 / byteWidth(type);
  const Size count = dot.countOf(columns);
  if (columns.size() != 1 || count.isMultipleOf(alignment)) return 0;
  return count.largest() < kWorthPadding ? 0 : roundUp(count.largest(), kWorthPadding);
}

struct Matrix {
  Pointer first;
  bool isTransposed = false;
  Size pitch, batchStride;
};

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

Matrix matrixOf(LocalGraph& graph, const Node& dot, const Operand& operand, const Factors& batch,
                const Factors& rows, const Factors& columns) {
  if (std::optional<Matrix> matrix = asMatrix(dot, operand, batch, rows, columns)) return *matrix;
  const Operand copy =
      storedCopy(graph, dot, operand, ir::joined(ir::joined(batch, rows), columns));
  return *asMatrix(dot, copy, batch, rows, columns);
}

// What a kernel is yet to write for this product may as well have such rows.
void padIfUnwritten(const Node& dot, const Operand& operand, const std::vector<Factors>& groups) {
  Node& node = *operand.node;
  if (!node.isGenerated() || node.isStored || isView(node) || operand.factors.size() < 2) return;
  const Factors last = {operand.factors.back()};
  if (llvm::is_contained(groups, last)) node.pitch = paddedPitch(dot, last, node.type);
}

}  // namespace

bool isMatrixProduct(const Node& dot) {
  const ProductFactors factors = classify(dot, dot.operands[0], dot.operands[1]);
  return isFloat(dot.type) && !factors.inner.empty() &&
         !(factors.rows.empty() && factors.columns.empty());
}

void prepareMatmul(LocalGraph& graph, const Product& product, Target target) {
  const Node dot = *product.dot;
  const DType type =
      product.lhs.node->type == product.rhs.node->type ? product.lhs.node->type : DType::F32;
  const DType outType = type == dot.type ? type : DType::F32;
  const auto widened = [&](const Operand& operand) {
    if (operand.node->type == type) return operand;
    return graph.addMap(dot, Function::Cast, type, {operand}, operand.factors);
  };
  const Operand lhs = widened(product.lhs);
  const Operand rhs = widened(product.rhs);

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

  if (target == Target::Cuda) {
    padIfUnwritten(dot, lhs, {rows, inner});
    padIfUnwritten(dot, rhs, {inner, columns});
  }
  const Matrix a = matrixOf(graph, dot, lhs, batch, rows, inner);
  const Matrix b = matrixOf(graph, dot, rhs, batch, inner, columns);
  Call call{.pointers = {a.first, b.first}};
  const auto addend = [&](const std::optional<Operand>& operand, const Factors& factors) {
    if (!operand) return "nullptr";
    call.pointers.push_back(densePointer(graph, dot, *operand, factors));
    return "@";
  };
  const char* bias = addend(product.bias, columns);
  const char* residual = addend(product.residual, order);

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
  const Size pitch = out->pitch != 0 ? out->pitch : dot.countOf(columns);

  call.text = concat("step.matmul({.type = ", enumText(type));
  if (!batch.empty()) call.text += ", .batch = " + dot.countOf(batch).text();
  call.text += concat(
      ", .m = ", dot.countOf(rows).text(), ", .n = ", dot.countOf(columns).text(),
      ", .k = ", dot.countOf(inner).text(), a.isTransposed ? ", .transposeA = true" : "",
      b.isTransposed ? ", .transposeB = true" : "", ",\n             .pitchA = ", a.pitch.text(),
      ", .pitchB = ", b.pitch.text(), ", .pitchOut = ", pitch.text());
  if (!batch.empty()) {
    call.text +=
        concat(", .strideA = ", a.batchStride.text(), ", .strideB = ", b.batchStride.text(),
               ", .strideOut = ", (pitch * dot.countOf(rows)).text());
  }
  if (product.activation) {
    call.text += concat(", .activation = Activation::",
                        product.activation == Function::Relu ? "Relu" : "GeluTanh");
  }
  if (outType != type) call.text += ", .isWide = true";
  call.text += concat("},\n            @, @, ", bias, ", ", residual, ", @);");
  call.pointers.push_back(written(out));
  call.work = {
      .kind = Work::Kind::Product,
      .writtenBytes = out->usualBytes(),
      .batch = dot.countOf(batch).usual(),
      .m = dot.countOf(rows).usual(),
      .n = dot.countOf(columns).usual(),
      .k = dot.countOf(inner).usual(),
      .isHalf = type != DType::F32,
      .alignment = std::gcd(std::gcd(a.pitch.largest(), b.pitch.largest()), pitch.largest())};
  call.name = dot.name;
  for (const Operand& operand : out->operands) call.work.readBytes += operand.node->usualBytes();
  out->call = std::move(call);
  becomeView(*product.last, {out, order}, dot.dims, product.result);
}

}  // namespace partita::backend
