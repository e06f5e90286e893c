#pragma once

#include <variant>

#include "compiler/import/arrays/indexing.h"

namespace partita::torch_import {

using namespace arrays;

struct Reshaped {
  Shape shape;
};

struct Transposed {
  Dims order;
};

struct Sliced {
  int64_t dim = 0, start = 0, count = 0, step = 1;
};

struct Expanded {
  Shape shape;
};

// As numpy.take. Elements may be seen more than once.
struct Picked {
  int64_t dim = 0;
  Array indices;
  Negative negative = Negative::IsError;
};

// How a tensor sees the elements of another, its base.
using ViewStep = std::variant<Reshaped, Transposed, Sliced, Expanded, Picked>;
using View = std::vector<ViewStep>;

Array look(const View& view, Array base);
// The base, once the elements that the view sees have become `values`.
Array writeThrough(const View& view, const Array& base, Array values);

}  // namespace partita::torch_import
