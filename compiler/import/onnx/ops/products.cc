// MatMul, Gemm and Einsum.

#include "compiler/import/arrays/einsum.h"
#include "compiler/import/onnx/ops/ops.h"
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

Array einsumNode(Call& call) {
  return einsum(call.required<std::string>("equation"), call.operands());
}

}  // namespace

Translations productOps() { return {{"MatMul", matMul}, {"Gemm", gemm}, {"Einsum", einsumNode}}; }

}  // namespace partita::onnx_import
