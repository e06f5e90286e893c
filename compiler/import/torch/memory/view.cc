#include "compiler/import/torch/memory/view.h"

#include "base/support/text.h"
#include "ir/dialect/types.h"

namespace partita::torch_import {
namespace {

Array seen(const Reshaped& step, const Array& x) { return reshape(x, step.shape); }
Array seen(const Transposed& step, const Array& x) { return transpose(x, step.order); }
Array seen(const Expanded& step, const Array& x) { return broadcast(x, step.shape); }

// The arrays that `x` was joined from along `dim`, so that a loop of writes makes one join.
void collectParts(const Array& x, int64_t dim, std::vector<Array>& parts) {
  auto joint = x.isEmpty() ? nullptr : x.value.getDefiningOp<ir::ConcatOp>();
  if (!joint || ir::shapeOf(joint->getOperand(0))[dim] == x.shape[dim]) return parts.push_back(x);
  for (const mlir::Value part : joint->getOperands()) collectParts(x.with(part), dim, parts);
}

std::vector<Array> partsBetween(const Array& x, int64_t dim, int64_t start, int64_t end) {
  std::vector<Array> all, between;
  collectParts(x, dim, all);
  int64_t offset = 0;
  for (const Array& part : all) {
    const int64_t first = std::max(start, offset), last = std::min(end, offset + part.shape[dim]);
    if (first < last) between.push_back(slice(part, dim, first - offset, last - first));
    offset += part.shape[dim];
  }
  return between;
}

Array seen(const Sliced& step, const Array& x) {
  const int64_t dim = x.dim(step.dim);
  if (step.count == 1 && step.start >= 0 && step.start < x.shape[dim] && !x.isEmpty()) {
    return partsBetween(x, dim, step.start, step.start + 1).front();
  }
  return slice(x, dim, step.start, step.count, step.step);
}

Selection selectionOf(const Picked& step, const Array& x) {
  return Selection::ofSlices(x.shape, step.indices, step.dim, step.negative);
}

Array seen(const Picked& step, const Array& x) { return selectionOf(step, x).read(x); }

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
  std::vector<Array> parts = partsBetween(base, dim, 0, step.start);
  parts.push_back(middle);
  llvm::append_range(parts, partsBetween(base, dim, step.start + span, base.shape[dim]));
  return concatenate(parts, dim);
}

Array written(const Picked& step, const Array& base, const Array& values) {
  return selectionOf(step, base).overwrite(base, values);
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
