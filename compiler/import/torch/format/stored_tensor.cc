#include "compiler/import/torch/format/stored_tensor.h"

namespace partita::torch_import {

std::string_view StoredTensor::rowMajorBytes(std::string& copy) const {
  const std::string_view stored = bytes.value_or("");
  if (strides.empty()) return stored;
  const int64_t width = byteWidth(type), count = elementCount(shape);
  copy.reserve(count * width);
  Shape index(shape.size(), 0);
  for (int64_t done = 0, offset = 0; done < count; ++done) {
    copy += stored.substr(offset * width, width);
    for (size_t dim = shape.size(); dim-- > 0;) {
      if (++index[dim] < shape[dim]) {
        offset += strides[dim];
        break;
      }
      offset -= (shape[dim] - 1) * strides[dim];
      index[dim] = 0;
    }
  }
  return copy;
}

}  // namespace partita::torch_import
