#include "compiler/import/arrays/ordering.h"

#include <bit>

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/indexing.h"

namespace partita::arrays {

Array ranked(const Array& x, int64_t dim, int64_t count, Order order) {
  dim = x.dim(dim);
  if (count < 0 || count > x.shape[dim]) refuse("cannot choose ", count, " of ", x.shape[dim]);
  ir::Builder& builder = *x.builder;
  Shape shape = x.shape;
  shape[dim] = count;
  if (elementCount(shape) == 0) return Array::empty(builder, DType::I64, shape);
  const ir::Term scores =
      ir::Builder::plain((x.type == DType::Bool ? cast(x, DType::I32) : x).value);
  const auto ranks = static_cast<int>(x.rank());
  ir::TermBuilder::OpSpec spec{
      .type = DType::I64, .result = scores.factors, .newSizes = {{ranks, count}}};
  spec.result[dim] = ranks;
  builder.addFlag(spec, "smallest", order == Order::Ascending);
  return x.with(builder.create<ir::TopKOp>({scores}, spec).value, DType::I64);
}

Array takeAlong(const Array& x, const Array& indices, int64_t dim) {
  return Selection::along(x.shape, indices, dim, Negative::IsError).read(x);
}

// A binary search, which settles one bit of the count at a time.
Array placesAmong(const Array& sorted, const Array& values, bool isAfter) {
  const int64_t size = sorted.shape[sorted.dim(-1)];
  Array places = broadcast(integers(*values.builder, {}, {0}), values.shape);
  for (uint64_t bit = std::bit_floor<uint64_t>(size); bit > 0; bit /= 2) {
    const Array more = apply(Function::Min, {places + static_cast<double>(bit),
                                             places.scalar(static_cast<double>(size))});
    const Array last =
        sorted.rank() == 1 ? take(sorted, more - 1, 0) : takeAlong(sorted, more - 1, -1);
    places = where(isAfter ? values < last : values <= last, places, more);
  }
  return places;
}

}  // namespace partita::arrays
