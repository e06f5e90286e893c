#include "base/layout/shape.h"

namespace partita {

int64_t elementCount(const Shape& shape) {
  int64_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

Shape rowMajorStrides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

std::string toString(const Shape& shape) {
  std::string text = "[";
  for (int64_t size : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  return text + "]";
}

Box wholeBox(const Shape& shape) {
  Box box;
  box.reserve(shape.size());
  for (int64_t size : shape) box.push_back({0, size});
  return box;
}

Shape shapeOf(const Box& box) {
  Shape shape;
  shape.reserve(box.size());
  for (const Range& range : box) shape.push_back(range.size());
  return shape;
}

Range sliceOf(int64_t size, int64_t parts, int64_t index) {
  const auto start = [&](int64_t at) { return size / parts * at + size % parts * at / parts; };
  return {start(index), start(index + 1)};
}

}  // namespace partita
