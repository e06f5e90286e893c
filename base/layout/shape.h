#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace partita {

using Shape = std::vector<int64_t>;

int64_t elementCount(const Shape& shape);
Shape rowMajorStrides(const Shape& shape);
std::string toString(const Shape& shape);  // "[2, 3]"

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

// A slice of a tensor: one range a dimension.
using Box = std::vector<Range>;

Box wholeBox(const Shape& shape);
Shape shapeOf(const Box& box);

// Slice `index` of `parts` starts at floor(index * size / parts), so finer splits nest in coarser.
Range sliceOf(int64_t size, int64_t parts, int64_t index);

constexpr int64_t ceilDiv(int64_t value, int64_t by) { return (value + by - 1) / by; }
constexpr int64_t roundUp(int64_t value, int64_t to) { return ceilDiv(value, to) * to; }

}  // namespace partita
