// Reductions, and the ops that scan or normalise along dimensions.

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/reductions.h"
#include "compiler/import/arrays/scan.h"
#include "compiler/import/onnx/ops/ops.h"
#include "ir/dialect/functions.h"

namespace partita::onnx_import {
namespace {

template <Combiner combiner>
Array combined(Call& call, const Array& x, const Dims& dims) {
  return call.main(reduce(combiner, x, dims));
}

constexpr auto sum = combined<Combiner::Sum>;

// PyTorch's max(dim) and min(dim) give the gradient to the first of equal elements, and its other
// maxima share it. Only the exporter's name for the first of two results tells them apart.
template <Combiner combiner>
Array extreme(Call& call, const Array& x, const Dims& dims) {
  const Array result = combined<combiner>(call, x, dims);
  const std::string& name = call.builder().scope();
  const bool isAlongOne = name.starts_with(combiner == Combiner::Max ? "node_max" : "node_min") &&
                          name.ends_with("__0");
  return isAlongOne && !x.isEmpty() && !dims.empty() ? withUnsharedTies(result) : result;
}

Array mean(Call& call, const Array& x, const Dims& dims) {
  return sum(call, x, dims) / x.scalar(sizeAlong(x, dims));
}

Array l1(Call& call, const Array& x, const Dims& dims) {
  return sum(call, apply(Function::Abs, {x}), dims);
}

Array sumOfSquares(Call& call, const Array& x, const Dims& dims) { return sum(call, x * x, dims); }

Array l2(Call& call, const Array& x, const Dims& dims) {
  return rootOfSquares(sumOfSquares(call, x, dims), call.training().has_value());
}

Array logSum(Call& call, const Array& x, const Dims& dims) {
  return apply(Function::Log, {sum(call, x, dims)});
}

Array logSumOfPowers(Call& call, const Array& x, const Dims& dims) {
  const ShiftedPowers shifted = shiftedPowers(x, dims);
  return logSum(call, shifted.powers, dims) + shifted.shift;
}

template <Array (*over)(Call&, const Array&, const Dims&)>
Array reduction(Call& call) {
  const Array x = call.operand(0);
  Dims dims = x.dims(call.integersOf("axes", 1).value_or(Dims{}));
  if (!call.flag("noop_with_empty_axes") && dims.empty()) dims = x.dimsFrom(0);
  const Array result = over(call, x, dims);
  return call.flag("keepdims", true) ? unsqueeze(result, dims) : result;
}

Array indexOfExtreme(Call& call, const Array& x, int64_t dim, bool isSmallest, bool isLast) {
  return call.main(x.with(call.builder().argmax(x.held(), dim, isSmallest, isLast), DType::I64));
}

template <bool isSmallest>
Array argExtreme(Call& call) {
  const Array x = call.operand(0);
  const int64_t dim = x.dim(call.integer("axis", 0));
  const Array index = indexOfExtreme(call, x, dim, isSmallest, call.flag("select_last_index"));
  return call.flag("keepdims", true) ? unsqueeze(index, {dim}) : index;
}

template <bool isProduct>
Array running(Call& call) {
  Array x = call.operand(0);
  const int64_t dim = x.dim(call.scalarOf(1).integer(0));
  const int64_t size = x.shape[dim];
  const bool isReversed = call.flag("reverse");
  const bool isExclusive = call.flag("exclusive");
  if (x.isEmpty()) return x;
  if (isReversed) x = slice(x, dim, size - 1, size, -1);
  if (isExclusive) {
    Shape edge = x.shape;
    edge[dim] = 1;
    x = concatenate({broadcast(x.scalar(isProduct ? 1 : 0), edge), slice(x, dim, 0, size - 1)},
                    dim);
  }
  x = call.main(isProduct ? scan(x, dim, std::multiplies())
                          : x.with(call.builder().cumsum(x.value, dim)));
  return isReversed ? slice(x, dim, size - 1, size, -1) : x;
}

Array logCumSumExp(Call& call) {
  const Array x = call.operand(0);
  return scan(x, x.dim(call.integer("axis", 0)), logAddExp);
}

// Before opset 13 these ops take all the dimensions from `axis` on as one.
Dims softmaxDims(Call& call, const Array& x) {
  if (call.opset() < 13) return x.dimsFrom(x.dim(call.integer("axis", 1)));
  return {x.dim(call.integer("axis", -1))};
}

template <bool isLog>
Array softmaxNode(Call& call) {
  const Array x = call.operand(0);
  return softmax(x, softmaxDims(call, x), isLog);
}

Array hardmax(Call& call) {
  const Array x = call.operand(0);
  const Dims dims = softmaxDims(call, x);
  const int64_t dim = dims.front();
  Shape shape = x.shape;
  shape.erase(shape.begin() + dim + 1, shape.begin() + dims.back() + 1);
  shape[dim] = sizeAlong(x, dims);
  const Array best = unsqueeze(indexOfExtreme(call, reshape(x, shape), dim, false, false), {dim});
  const Array index = positions(call.builder(), shape[dim], best.rank() - dim - 1);
  return reshape(where(apply(Function::Equal, {index, best}), x.scalar(1), x.scalar(0)), x.shape);
}

Array standardized(Call& call) {
  const Array x = call.operand(0);
  const Dims* axes = call.find<Dims>("axes");
  const Dims dims = axes == nullptr ? x.dims({0, 2, 3})
                    : axes->empty() ? x.dimsFrom(0)
                                    : x.dims(*axes);
  const Array centered = x - unsqueeze(meanOver(x, dims), dims);
  const Array deviation = apply(Function::Sqrt, {meanOver(centered * centered, dims)});
  return centered / (unsqueeze(deviation, dims) + call.real("epsilon", 1e-9));
}

Array lpNormalization(Call& call) {
  const Array x = call.operand(0);
  const Dims dims{x.dim(call.integer("axis", -1))};
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) refuse("p is ", p, ", but must be 1 or 2");
  const Array norm = unsqueeze(p == 1 ? l1(call, x, dims) : l2(call, x, dims), dims);
  const Array isZero = apply(Function::Equal, {norm, x.scalar(0)});
  // A quotient that is not chosen would still make the gradient NaN.
  return where(isZero, x.scalar(0),
               x / (call.training() ? where(isZero, x.scalar(1), norm) : norm));
}

template <bool isCentered>
Array normalization(Call& call) {
  const Array x = call.operand(0);
  const Array scale = call.operand(1);
  const Dims dims = x.dimsFrom(x.dim(call.integer("axis", -1)));
  const double epsilon = call.real("epsilon", 1e-5F);
  call.acceptPrecision("stash_type");
  std::vector<mlir::Value> operands{x.held(), scale.held()};
  if (isCentered && call.has(2)) operands.push_back(call.operand(2).held());
  if (isCentered && (call.wants(1) || call.wants(2))) {
    const Array wide = x.with(x.value, elementTypeOf(call.integer("stash_type", 1)));
    const LayerStatistics statistics = layerStatistics(wide, dims, epsilon);
    call.give(1, statistics.mean);
    call.give(2, statistics.inverseDeviation);
  }
  return scale.with(call.builder().norm(operands, dims, epsilon, isCentered));
}

}  // namespace

Translations reducingOps() {
  return {
      {"ReduceSum", reduction<sum>},
      {"ReduceMax", reduction<extreme<Combiner::Max>>},
      {"ReduceMin", reduction<extreme<Combiner::Min>>},
      {"ReduceProd", reduction<combined<Combiner::Product>>},
      {"ReduceMean", reduction<mean>},
      {"ReduceL1", reduction<l1>},
      {"ReduceL2", reduction<l2>},
      {"ReduceSumSquare", reduction<sumOfSquares>},
      {"ReduceLogSum", reduction<logSum>},
      {"ReduceLogSumExp", reduction<logSumOfPowers>},
      {"ArgMax", argExtreme<false>},
      {"ArgMin", argExtreme<true>},
      {"CumSum", running<false>},
      {"CumProd", running<true>},
      {"LogCumSumExp", logCumSumExp},
      {"MeanVarianceNormalization", standardized},
      {"Softmax", softmaxNode<false>},
      {"LogSoftmax", softmaxNode<true>},
      {"Hardmax", hardmax},
      {"LpNormalization", lpNormalization},
      {"LayerNormalization", normalization<true>},
      {"RMSNormalization", normalization<false>},
  };
}

}  // namespace partita::onnx_import
