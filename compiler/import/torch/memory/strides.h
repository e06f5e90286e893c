#pragma once

// What the strides that PyTorch recorded say of which tensors share elements.

#include "compiler/import/torch/memory/view.h"

namespace partita::torch_import {

struct Geometry {
  Shape shape, strides;
  int64_t offset = 0;

  bool liesAs(const Geometry& other) const;
  // Whether `reshape` gives a view, and not a copy.
  bool isViewableAs(const Shape& other) const;
  // The elements in one row, in the order of memory. Refuses a tensor with gaps or repeats.
  View inMemoryOrder() const;
};

}  // namespace partita::torch_import
