// Matrix products.

#include "compiler/import/arrays/einsum.h"
#include "compiler/import/onnx/ops/ops.h"
#include "ir/builder/experts.h"
#include "ir/dialect/types.h"

namespace partita::onnx_import {
namespace {

Array matMul(Call& call) {
  const Array a = call.operand(0);
  return a.with(call.builder().matmul(a.held(), call.operand(1).held()));
}

Array gemm(Call& call) {
  const Array a = call.operand(0);
  const Array b = call.operand(1);
  const bool flipsA = call.flag("transA");
  const bool flipsB = call.flag("transB");
  // Since opset 29 A may have any rank. The factors are its rows, the summed one, and the columns.
  const int summed = a.rank() - 1;
  if (summed < 0 || b.rank() != 2 ||
      a.shape[flipsA && summed > 0 ? summed - 1 : summed] != b.shape[flipsB ? 1 : 0]) {
    refuse("cannot multiply the shapes ", toString(a.shape), flipsA ? " transposed" : "", " and ",
           toString(b.shape), flipsB ? " transposed" : "");
  }
  ir::FactorMap map{{ir::firstFactors(summed + 1), {summed, summed + 1}},
                    ir::joined(ir::firstFactors(summed), {summed + 1})};
  if (flipsA && summed > 0) std::swap(map.operands[0][summed - 1], map.operands[0][summed]);
  if (flipsB) std::swap(map.operands[1][0], map.operands[1][1]);
  const Array plain = call.main(a.with(call.builder().dot(map.toString(), a.held(), b.held())));
  Array product = times(plain, call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  if (!call.has(2)) return product;
  const Array bias = call.operand(2);
  if (broadcastShapes(bias.shape, product.shape) != product.shape) {
    refuse("cannot broadcast ", toString(bias.shape), " to ", toString(product.shape));
  }
  return beta == 0 ? product : product + times(bias, beta);
}

// A zero point is one number, or one for each row of the first operand or column of the second.
Array matMulInteger(Call& call) {
  const auto centered = [&](size_t operand) {
    Array x = cast(call.operand(operand), DType::I32);
    if (!call.has(operand + 2)) return x;
    const Array zero = cast(call.operand(operand + 2), DType::I32);
    const bool isOfRows = operand == 0 && zero.rank() == 1 && x.rank() > 1;
    return x - broadcast(isOfRows ? unsqueeze(zero, {1}) : zero, x.shape);
  };
  const Array a = centered(0);
  return a.with(call.builder().matmul(a.held(), centered(1).held()));
}

// Each selection is a row of its own, since an expert op counts a repeated choice once.
Array groupedMatMul(Call& call) {
  const Array x = call.operand(0);
  const Array weights = call.operand(1);
  const Array groups = call.operand(2);
  const bool isTransposed = call.flag("transB");
  if (x.rank() != 2 || weights.rank() != 3 || groups.rank() != 2) {
    refuse("needs a matrix of rows, one of their groups, and a matrix for each group");
  }
  const auto ofSelections = [&](int64_t width) {
    return Shape{x.shape[0], groups.shape[1], width};
  };
  Array product = broadcast(x.scalar(0), ofSelections(weights.shape[isTransposed ? 1 : 2]));
  if (const Array rows = broadcast(unsqueeze(x, {1}), ofSelections(x.shape[1])); !rows.isEmpty()) {
    const char* equation = isTransposed ? "msk,enk,msc->msn" : "msk,ekn,msc->msn";
    product = call.main(x.with(ir::groupedDot(call.builder(), equation, rows.value, weights.held(),
                                              unsqueeze(groups, {2}).held())));
  }
  return call.has(3) ? product + take(call.operand(3), groups, 0) : product;
}

Array einsumNode(Call& call) {
  return einsum(call.required<std::string>("equation"), call.operands());
}

}  // namespace

Translations productOps() {
  return {{"MatMul", matMul},
          {"MatMulInteger", matMulInteger},
          {"GroupedMatMul", groupedMatMul},
          {"Gemm", gemm},
          {"Einsum", einsumNode}};
}

}  // namespace partita::onnx_import
