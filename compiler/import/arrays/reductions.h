#pragma once

// Sums, norms and softmax. The reduced dimensions count from the front, and are dropped.

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

int64_t sizeAlong(const Array& x, const Dims& dims);
inline Array sumOver(const Array& x, const Dims& dims) { return reduce(Combiner::Sum, x, dims); }
Array meanOver(const Array& x, const Dims& dims);

// The square root of a sum of squares. If it `trains`, its gradient at 0 is 0, as a norm's is.
Array rootOfSquares(const Array& sum, bool trains);
// numpy.linalg.norm of vectors, for any `order`.
Array vectorNorm(const Array& x, const Dims& dims, double order, bool trains);

// exp(x - shift), with a shift for each row that keeps the row's sum finite.
struct ShiftedPowers {
  Array powers;
  Array shift;
};
ShiftedPowers shiftedPowers(const Array& x, const Dims& dims);

Array softmax(const Array& x, const Dims& dims, bool isLog = false);
// A row that is all -infinity gives 0 and gets no gradient, where a softmax would give NaN.
Array softmaxOfVisible(const Array& x, int64_t dim);

// What a layer norm subtracts and multiplies by. They keep the dimensions, at size 1.
struct LayerStatistics {
  Array mean;
  Array inverseDeviation;
};
LayerStatistics layerStatistics(const Array& x, const Dims& dims, double epsilon);

}  // namespace partita::arrays
