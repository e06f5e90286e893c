#include "backend/runtime/cuda/portable/product.h"

#include <algorithm>
#include <limits>

#include "backend/runtime/cuda/portable/own_kernels.h"
#include "base/shape.h"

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

// An odd n alone makes a 16-bit product seven times slower. Returns how many leading columns to
// multiply apart from the others.
int64_t leadingColumns(const Matmul& p) {
  constexpr int64_t kFewestWorthTwoLaunches = 256;
  const int64_t others = (p.transposeA ? p.m : 0) | p.k | p.pitchA | p.pitchB | p.pitchOut |
                         p.strideA | p.strideB | p.strideOut;
  const bool splits =
      byteWidth(p.type) == 2 && p.n >= kFewestWorthTwoLaunches && others % kRun == 0;
  return splits ? p.n / kRun * kRun : p.n;
}

Product partOf(Product product, Range entries, Range columns) {
  Matmul& p = product.problem;
  const int64_t width = byteWidth(p.type);
  const int64_t outOffset = (entries.begin * p.strideOut + columns.begin) * width;
  product.a += entries.begin * p.strideA * width;
  product.b += (entries.begin * p.strideB + columns.begin * (p.transposeB ? p.pitchB : 1)) * width;
  if (product.bias) product.bias += columns.begin * width;
  if (product.residual) product.residual += outOffset;
  product.out += outOffset;
  p.batch = entries.size();
  p.n = columns.size();
  return product;
}

void queuePart(const Product& part, const ProductLibrary& library, void* stream) {
  // The library promises no accuracy for its GELU, and beside an f32 product one more pass is
  // cheap.
  const bool activatesApart =
      part.problem.type == DType::F32 && part.problem.activation != Activation::None;
  Product inLibrary = part;
  if (activatesApart) inLibrary.problem.activation = Activation::None;
  if (!suitsLibrary(part) || !library(inLibrary)) {
    launchPlainProduct(part, stream);
  } else if (activatesApart) {
    launchActivation(part.problem, reinterpret_cast<float*>(part.out), stream);
  }
}

}  // namespace

void queueProduct(Product product, const ProductLibrary& library, void* stream) {
  Matmul& p = product.problem;
  tidyUnusedSteps(p);
  const int64_t leading = leadingColumns(p);
  for (int64_t first = 0; first < p.batch; first += kLargestLibraryBatch) {
    const Range entries{first, std::min(first + kLargestLibraryBatch, p.batch)};
    queuePart(partOf(product, entries, {0, leading}), library, stream);
    if (leading < p.n) queuePart(partOf(product, entries, {leading, p.n}), library, stream);
  }
}

}  // namespace partita::runtime
