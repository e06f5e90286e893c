#include "compiler/import/arrays/reductions.h"

#include <cmath>

#include "compiler/import/arrays/elementwise.h"

namespace partita::arrays {

int64_t sizeAlong(const Array& x, const Dims& dims) {
  int64_t size = 1;
  for (int64_t dim : dims) size *= x.shape[dim];
  return size;
}

Array meanOver(const Array& x, const Dims& dims) {
  return sumOver(x, dims) / x.scalar(sizeAlong(x, dims));
}

Array rootOfSquares(const Array& sum, bool trains) {
  return apply(Function::Sqrt, {trains ? replaced(sum, equal(sum, 0), 0) : sum});
}

Array vectorNorm(const Array& x, const Dims& dims, double order, bool trains) {
  if (order == 0) return sumOver(cast(notEqual(x, 0), x.type), dims);
  if (order == 1) return sumOver(absolute(x), dims);
  if (order == 2) return rootOfSquares(sumOver(x * x, dims), trains);
  if (std::isinf(order)) {
    return reduce(order > 0 ? Combiner::Max : Combiner::Min, absolute(x), dims);
  }
  // A power's slope at 0 may be infinite.
  const auto power = [](const Array& base, double exponent) {
    return apply(Function::Pow, {replaced(base, equal(base, 0), 0), base.scalar(exponent)});
  };
  return power(sumOver(power(absolute(x), order), dims), 1 / order);
}

ShiftedPowers shiftedPowers(const Array& x, const Dims& dims) {
  const Array largest = reduce(Combiner::Max, x, dims);
  // Shifting by an infinity would turn it into NaN.
  const Array shift = replaced(largest, apply(Function::IsInf, {largest}), 0);
  return {apply(Function::Exp, {x - unsqueeze(shift, dims)}), shift};
}

Array softmax(const Array& x, const Dims& dims, bool isLog) {
  return x.isEmpty() ? x : x.with(x.builder->softmax(x.value, dims, isLog));
}

Array softmaxOfVisible(const Array& x, int64_t dim) {
  const Array isBlind = unsqueeze(reduce(Combiner::Max, x, {dim}), {dim}) <= -HUGE_VAL;
  return replaced(softmax(replaced(x, isBlind, 0), {dim}), isBlind, 0);
}

LayerStatistics layerStatistics(const Array& x, const Dims& dims, double epsilon) {
  const Array mean = unsqueeze(meanOver(x, dims), dims);
  const Array deviation = x - mean;
  const Array variance = unsqueeze(meanOver(deviation * deviation, dims), dims);
  return {mean, apply(Function::Rsqrt, {variance + epsilon})};
}

}  // namespace partita::arrays
