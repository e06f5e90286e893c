#include "compiler/import/torch/memory/strides.h"

#include <set>

namespace partita::torch_import {

bool Geometry::liesAs(const Geometry& other) const {
  if (shape != other.shape) return false;
  for (auto [size, own, others] : llvm::zip(shape, strides, other.strides)) {
    if (size > 1 && own != others) return false;
  }
  return true;
}

// A view may split dimensions anywhere, but can join only those that follow on in memory.
bool Geometry::isViewableAs(const Shape& other) const {
  std::set<int64_t> cuts = {1};
  for (const int64_t size : llvm::reverse(other)) cuts.insert(*cuts.rbegin() * size);
  int64_t count = 1;
  __int128_t following = 0;
  for (auto [size, stride] : llvm::reverse(llvm::zip_equal(shape, strides))) {
    if (size == 1) continue;
    if (stride != following && !cuts.contains(count)) return false;
    count *= size;
    following = __int128_t{stride} * size;
  }
  return true;
}

View Geometry::inMemoryOrder() const {
  Dims order = Array{.shape = shape}.dimsFrom(0);
  llvm::sort(order, [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  int64_t count = 1;
  for (const int64_t dim : llvm::reverse(order)) {
    if (shape[dim] > 1 && strides[dim] != count) refuse("needs a tensor that is dense in memory");
    count *= shape[dim];
  }
  return {Transposed{order}, Reshaped{{count}}};
}

}  // namespace partita::torch_import
