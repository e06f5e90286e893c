#include "compiler/import/torch/memory/view.h"

#include "base/support/text.h"
#include "compiler/import/arrays/indexing.h"

namespace partita::torch_import {
namespace {

Array seen(const Reshaped& step, const Array& x) { return reshape(x, step.shape); }
Array seen(const Transposed& step, const Array& x) { return transpose(x, step.order); }
Array seen(const Expanded& step, const Array& x) { return broadcast(x, step.shape); }

Array seen(const Sliced& step, const Array& x) {
  return slice(x, step.dim, step.start, step.count, step.step);
}

Array indicesOf(const Strided& step, const Array& x) {
  if (step.shape.size() != step.strides.size()) refuse("has not one stride for each size");
  Array indices = integers(*x.builder, {}, {step.start});
  __int128_t last = step.start;
  int64_t trailing = std::ssize(step.shape);
  for (auto [size, stride] : llvm::zip(checkedShape(step.shape), step.strides)) {
    if (stride < 0) refuse("has a negative stride");
    last += __int128_t{size - 1} * stride;
    indices =
        indices + positions(*x.builder, size, --trailing) * integers(*x.builder, {}, {stride});
  }
  if (step.start < 0 || last >= x.shape[x.dim(step.dim)]) {
    refuse("reaches beyond its tensor, of shape ", toString(x.shape));
  }
  return indices;
}

Array seen(const Strided& step, const Array& x) { return take(x, indicesOf(step, x), step.dim); }

Array seen(const Picked& step, const Array& x) { return take(x, step.index, step.dim); }

Array written(const Picked& step, const Array& base, const Array& values) {
  return Selection::ofSlices(base.shape, step.index, step.dim, Negative::CountsFromEnd).overwrite(base, values);
}

Array written(const Reshaped&, const Array& base, const Array& values) {
  return reshape(values, base.shape);
}

Array written(const Transposed& step, const Array& base, const Array& values) {
  Dims back(step.order.size());
  for (auto [place, dim] : llvm::enumerate(base.dims(step.order))) back[dim] = place;
  return transpose(values, back);
}

Array written(const Expanded&, const Array& base, const Array& values) {
  if (values.size() != base.size()) refuse("writes to an expanded tensor; clone that first");
  return reshape(values, base.shape);
}

// Each element along `dim`, `times` times over.
Array stretched(const Array& x, int64_t dim, int64_t times) {
  const Array column = unsqueeze(x, {dim + 1});
  Shape wide = column.shape, joined = x.shape;
  wide[dim + 1] = times;
  const Array copies = broadcast(column, wide);
  joined[dim] *= times;
  return reshape(copies, joined);
}

Array written(const Sliced& step, const Array& base, const Array& values) {
  const int64_t dim = base.dim(step.dim), span = (step.count - 1) * step.step + 1;
  Array middle = values;
  if (span > step.count) {
    const Array places = positions(*base.builder, span, base.rank() - dim - 1);
    const Array gap = apply(Function::Mod, {places, places.scalar(step.step)});
    middle = where(apply(Function::Equal, {gap, gap.scalar(0)}),
                   slice(stretched(values, dim, step.step), dim, 0, span),
                   slice(base, dim, step.start, span));
  }
  const int64_t end = step.start + span;
  return concatenate(
      {slice(base, dim, 0, step.start), middle, slice(base, dim, end, base.shape[dim] - end)}, dim);
}

Array written(const Strided&, const Array&, const Array&) {
  refuse("writes through as_strided or overlapping windows; clone the view first");
}

}  // namespace

Array look(const View& view, Array base) {
  for (const ViewStep& step : view) {
    base = std::visit([&](const auto& one) { return seen(one, base); }, step);
  }
  return base;
}

Array writeThrough(const View& view, const Array& base, Array values) {
  std::vector<Array> stages = {base};
  for (const ViewStep& step : view) stages.push_back(look({step}, stages.back()));
  if (values.shape != stages.back().shape) {
    refuse("writes the shape ", toString(values.shape), " over ", toString(stages.back().shape));
  }
  if (values.isEmpty()) return base;
  for (size_t at = view.size(); at-- > 0;) {
    values =
        std::visit([&](const auto& one) { return written(one, stages[at], values); }, view[at]);
  }
  return values;
}

}  // namespace partita::torch_import
