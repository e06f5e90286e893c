#include "runtime/devices/cuda/portable/narrow_products.h"

#include <algorithm>

#include "base/layout/shape.h"
#include "base/support/error.h"

namespace partita::runtime {
namespace {

// The first keeps rows aligned, and the second fills the library's tiles.
constexpr int64_t kRun = 8, kTileColumns = 256;

// The weights of some columns of the result.
Widening wideningOf(const Matmul& p, Range columns) {
  if (p.transposeB) return {p.narrowB, p.type, columns.size(), p.k};
  return {p.narrowB, p.type, p.k, columns.size(), columns.begin};
}

// Parts cut the result's columns and not the sums, so every result is still rounded once.
int64_t columnsInPart(const Matmul& p, int64_t room) {
  const int64_t most = room / std::max<int64_t>(roundUp(p.k, kRun), 1);
  if (most < kRun) fail("a product with narrow weights cannot sum ", p.k, " terms on a GPU");
  const int64_t unit = most >= kTileColumns ? kTileColumns : kRun;
  return roundUp(ceilDiv(p.n, ceilDiv(p.n, most / unit * unit)), unit);
}

}  // namespace

void queueNarrowProduct(const Product& product, const WideningSpace& space,
                        const std::function<void(const Product&)>& queuePlain, void* stream) {
  if (product.problem.fp8.exist) {
    Product ofCodes = product;
    ofCodes.problem.narrowB = {};
    queuePlain(ofCodes);
    return launchColumnScales(product, stream);
  }
  if (launchFewNarrowRows(product, stream)) return;
  const Matmul& p = product.problem;
  const int64_t room = space.bytes / byteWidth(p.type), step = columnsInPart(p, room);
  const bool areStacked = p.strideB == (p.transposeB ? p.n : p.k) * p.pitchB && step >= p.n;
  for (int64_t first = 0; first < p.n; first += step) {
    const Range columns{first, std::min(first + step, p.n)};
    const Widening one = wideningOf(p, columns);
    const int64_t pitch = roundUp(one.columns, kRun), stride = one.rows * pitch;
    const int64_t atOnce = p.strideB == 0 ? p.batch : areStacked && stride > 0 ? room / stride : 1;
    for (int64_t entry = 0; entry < p.batch; entry += atOnce) {
      Product part = partOf(product, {entry, std::min(entry + atOnce, p.batch)}, {0, p.m}, columns);
      Widening all = one;
      if (p.strideB != 0) all.rows *= part.problem.batch;
      launchWidening(all, product.b + entry * p.strideB + (p.transposeB ? first * p.pitchB : 0),
                     p.pitchB, nullptr, space.start, pitch, stream);
      part.b = space.start;
      part.problem.narrowB = {};
      part.problem.mayPackB = false;
      part.problem.pitchB = pitch;
      part.problem.strideB = p.strideB == 0 ? 0 : stride;
      queuePlain(part);
    }
  }
}

}  // namespace partita::runtime
