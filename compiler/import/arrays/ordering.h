#pragma once

// Sorting and searching. NaN is larger than every number, and equal elements keep their order.

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

enum class Order { Ascending, Descending };

// The indices of the first `count` elements along `dim`, once they are in order.
Array ranked(const Array& x, int64_t dim, int64_t count, Order order);
// The elements that such indices name.
Array takeAlong(const Array& x, const Array& indices, int64_t dim);

// How many of the `sorted`, along their last dimension, are below each value, or with `isAfter` not
// above it. Their other dimensions, if they have any, are the values'.
Array placesAmong(const Array& sorted, const Array& values, bool isAfter);

}  // namespace partita::arrays
