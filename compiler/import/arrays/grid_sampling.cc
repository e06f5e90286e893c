#include "compiler/import/arrays/grid_sampling.h"

#include "compiler/import/arrays/elementwise.h"

namespace partita::arrays {
namespace {

using Mode = GridSampling::Mode;
using Outside = GridSampling::Outside;

Array floorOf(const Array& x) { return apply(Function::Floor, {x}); }

Array reflected(const Array& place, double low, double high) {
  const double span = high - low;
  if (span == 0) return place * 0;
  const Array distance = absolute(place - low);
  const Array phase = distance - floorOf(distance / (2 * span)) * (2 * span);
  return where(phase < span, phase, 2 * span - phase) + low;
}

// A place at the border, or beyond it, gets no gradient.
Array broughtInside(Array place, double size, const GridSampling& how) {
  if (how.outside == Outside::Zeros) return place;
  if (how.outside == Outside::Reflection) {
    place = how.alignsCorners ? reflected(place, 0, size - 1) : reflected(place, -0.5, size - 0.5);
  }
  return atMost(atLeast(place, 0), size - 1);
}

Array cubicWeight(const Array& distance) {
  constexpr double kSlope = -0.75;
  const Array near = (distance * (kSlope + 2) - (kSlope + 3)) * distance * distance + 1;
  return where(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * kSlope);
}

// The samples along one axis.
struct Taps {
  Array places;
  std::optional<Array> weights;
};

// The taps lie along the dimension that `trailing` others follow.
Taps tapsOf(const Array& coordinate, double size, int64_t trailing, const GridSampling& how) {
  Array place =
      how.alignsCorners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  if (how.mode != Mode::Cubic) place = broughtInside(place, size, how);
  if (how.mode == Mode::Nearest) return {apply(Function::Round, {place})};
  const int64_t count = how.mode == Mode::Linear ? 2 : 4;
  const Array steps =
      cast(positions(*place.builder, count, trailing), place.type) - (count == 2 ? 0 : 1);
  const Array first = floorOf(place), share = place - first;
  // Not by `abs`, whose slope is 0 where a place is whole.
  const Array distance = where(steps <= 0, share - steps, steps - share);
  if (how.mode == Mode::Linear) return {first + steps, 1 - distance};
  return {broughtInside(first + steps, size, how), cubicWeight(distance)};
}

}  // namespace

Array sampled(const Array& x, const Array& grid, const GridSampling& how) {
  const int64_t axes = x.rank() - 2;
  if (axes < 1 || grid.rank() != x.rank() || grid.shape[0] != x.shape[0] ||
      grid.shape.back() != axes) {
    refuse("the grid ", toString(grid.shape), " does not fit ", toString(x.shape));
  }
  if (!isFloat(grid.type) || (!isFloat(x.type) && how.mode != Mode::Nearest)) {
    refuse("cannot interpolate ", nameOf(x.type), " on a grid of ", nameOf(grid.type));
  }
  x.held();
  grid.held();
  // All below are [batch, space..., the taps of each axis...].
  const Dims tapDims = Array{.shape = Shape(1 + 2 * axes)}.dimsFrom(1 + axes);
  std::optional<Array> index, weight, isInside;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const auto size = static_cast<double>(x.shape[axis + 2]);
    const int64_t trailing = axes - 1 - axis;
    const Taps taps = tapsOf(unsqueeze(element(grid, -1, trailing), tapDims), size, trailing, how);
    const Array inside = (taps.places > -1) & (taps.places < size);
    const Array place = cast(replaced(taps.places, ~inside, 0), DType::I64);
    index = index ? *index * size + place : place;
    isInside = isInside ? *isInside & inside : inside;
    if (taps.weights) weight = weight ? *weight * *taps.weights : *taps.weights;
  }
  const auto rank = static_cast<int>(index->rank());
  ir::FactorMap map{{{0, rank}, ir::firstFactors(rank)}, ir::firstFactors(rank + 1)};
  llvm::append_range(map.operands[0], ir::firstFactors(axes, rank + 1));
  Array values = x.with(x.builder->gather(map.toString(), x.value, index->value, /*wrap=*/false));
  values = replaced(values, ~unsqueeze(*isInside, {-1}), 0);
  values = reduce(Combiner::Sum, weight ? values * unsqueeze(*weight, {-1}) : values, tapDims);
  Dims order = values.dimsFrom(0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transpose(values, order);
}

Array affineGrid(const Array& transforms, const Shape& size, bool alignsCorners) {
  const int64_t axes = std::ssize(checkedShape(size)) - 2;
  if (axes < 1 || transforms.shape != Shape{size[0], axes, axes + 1} || !isFloat(transforms.type)) {
    refuse("the transforms ", toString(transforms.shape), " do not fit ", toString(size));
  }
  const Dims space = Array{.shape = Shape(1 + axes)}.dimsFrom(1);
  const auto column = [&](int64_t at) { return unsqueeze(element(transforms, 2, at), space); };
  Array grid = column(axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t count = size[axis + 2];
    const auto last = static_cast<double>(count - 1);
    const Array steps = cast(positions(*grid.builder, count, axes - axis), grid.type);
    const Array coordinates = (steps * 2 - last) / std::max(alignsCorners ? last : last + 1, 1.0);
    grid = grid + coordinates * column(axes - 1 - axis);
  }
  return grid;
}

}  // namespace partita::arrays
