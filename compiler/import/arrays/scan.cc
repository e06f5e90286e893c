#include "compiler/import/arrays/scan.h"

namespace partita::arrays {

Array scan(const Array& x, int64_t dim, Join<Array> join) {
  const auto joinOne = [&](const Arrays& a, const Arrays& b) { return Arrays{join(a[0], b[0])}; };
  return scanTogether({x}, dim, joinOne).front();
}

// Hillis and Steele's scan: each round joins every element with one twice as far back.
Arrays scanTogether(Arrays running, int64_t dim, Join<Arrays> join) {
  const int64_t size = running.front().shape[dim];
  const auto slices = [&](int64_t start, int64_t count) {
    Arrays parts;
    for (const Array& x : running) parts.push_back(slice(x, dim, start, count));
    return parts;
  };
  for (int64_t reach = 1; reach < size; reach *= 2) {
    const Arrays earlier = slices(0, size - reach);
    const Arrays joined = join(earlier, slices(reach, size - reach));
    for (auto [x, rest] : llvm::zip(running, joined)) {
      x = concatenate({slice(x, dim, 0, reach), rest}, dim);
    }
  }
  return running;
}

}  // namespace partita::arrays
