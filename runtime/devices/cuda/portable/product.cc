#include "runtime/devices/cuda/portable/product.h"

#include <algorithm>
#include <limits>

#include "base/layout/shape.h"
#include "runtime/devices/cuda/portable/own_kernels.h"

namespace partita::runtime {
namespace {

// How many 16-bit elements tensor cores want sizes and pitches to be multiples of.
constexpr int64_t kRun = 8;

struct StoredMatrix {
  int64_t rows, columns;
  int64_t &pitch, &stride;
};

// The library judges even the pitches and strides that are never stepped along.
void tidyUnusedSteps(Matmul& p) {
  for (const StoredMatrix& matrix :
       {StoredMatrix{p.transposeA ? p.k : p.m, p.transposeA ? p.m : p.k, p.pitchA, p.strideA},
        StoredMatrix{p.transposeB ? p.n : p.k, p.transposeB ? p.k : p.n, p.pitchB, p.strideB},
        StoredMatrix{p.m, p.n, p.pitchOut, p.strideOut}}) {
    if (matrix.rows == 1) matrix.pitch = roundUp(matrix.columns, kRun);
    if (p.batch == 1) matrix.stride = 0;
  }
}

bool suitsLibrary(const Product& product) {
  const Matmul& p = product.problem;
  return p.k > 0 && reinterpret_cast<uintptr_t>(product.bias) % kLibraryAlignment == 0 &&
         p.pitchA >= (p.transposeA ? p.m : p.k) && p.pitchB >= (p.transposeB ? p.k : p.n) &&
         std::max({p.m, p.n, p.k, p.pitchA, p.pitchB, p.pitchOut}) <=
             std::numeric_limits<int32_t>::max();
}

// One odd size makes a 16-bit product seven times slower. Returns how much of it to multiply apart
// from the rest.
int64_t leadingPart(const Matmul& p, int64_t size) {
  constexpr int64_t kFewestWorthTwoLaunches = 256;
  const int64_t steps = p.pitchA | p.pitchB | p.pitchOut | p.strideA | p.strideB | p.strideOut;
  const bool splits =
      byteWidth(p.typeOfA()) == 2 && size >= kFewestWorthTwoLaunches && steps % kRun == 0;
  return splits ? size / kRun * kRun : size;
}

// Adds the terms from `first` on to what the others left in the result.
void addLastTerms(Product product, int64_t first, void* stream) {
  Matmul& p = product.problem;
  product.a += first * (p.transposeA ? p.pitchA : 1) * byteWidth(p.type);
  product.b += first * (p.transposeB ? 1 : p.pitchB) * byteWidth(p.type);
  product.bias = nullptr;
  product.residual = product.out;
  p.k -= first;
  launchPlainProduct(product, stream);
}

void queuePart(const Product& part, const ProductLibrary& library, void* stream) {
  // The library promises no accuracy for its GELU, and beside an f32 product one more pass is
  // cheap.
  const bool activatesApart =
      part.problem.outType() == DType::F32 && part.problem.activation != Activation::None;
  Product inLibrary = part;
  if (activatesApart) inLibrary.problem.activation = Activation::None;
  if (!suitsLibrary(part) || !library(inLibrary)) {
    launchPlainProduct(part, stream);
  } else if (activatesApart) {
    launchActivation(part.problem, reinterpret_cast<float*>(part.out), stream);
  }
}

}  // namespace

Product partOf(Product product, Range entries, Range rows, Range columns) {
  Matmul& p = product.problem;
  const int64_t width = byteWidth(p.typeOfA()), outWidth = byteWidth(p.outType());
  const int64_t outOffset =
      (entries.begin * p.strideOut + rows.begin * p.pitchOut + columns.begin) * outWidth;
  product.a += (entries.begin * p.strideA + rows.begin * (p.transposeA ? 1 : p.pitchA)) * width;
  product.b += (entries.begin * p.strideB + columns.begin * (p.transposeB ? p.pitchB : 1)) * width;
  if (product.bias) product.bias += columns.begin * outWidth;
  if (product.residual) product.residual += outOffset;
  product.out += outOffset;
  p.batch = entries.size();
  p.m = rows.size();
  p.n = columns.size();
  return product;
}

void queueProduct(Product product, const ProductLibrary& library, void* stream) {
  Matmul& p = product.problem;
  tidyUnusedSteps(p);
  const int64_t m = p.transposeA ? leadingPart(p, p.m) : p.m;
  const int64_t n = leadingPart(p, p.n);
  Product leading = product;
  if (p.activation == Activation::None) leading.problem.k = leadingPart(p, p.k);
  for (int64_t first = 0; first < p.batch; first += kLargestLibraryBatch) {
    const Range entries{first, std::min(first + kLargestLibraryBatch, p.batch)};
    for (const Range rows : {Range{0, m}, Range{m, p.m}}) {
      for (const Range columns : {Range{0, n}, Range{n, p.n}}) {
        if (rows.size() == 0 || columns.size() == 0) continue;
        queuePart(partOf(leading, entries, rows, columns), library, stream);
      }
    }
  }
  if (leading.problem.k < p.k) addLastTerms(product, leading.problem.k, stream);
}

}  // namespace partita::runtime
