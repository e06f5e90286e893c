#include "compiler/import/arrays/padding.h"

namespace partita::arrays {
namespace {

int64_t paddedSize(const Array& x, int64_t dim, int64_t before, int64_t after) {
  constexpr int64_t kWidest = int64_t{1} << 56;
  const auto isFit = [](int64_t width) { return width > -kWidest && width < kWidest; };
  if (!isFit(before) || !isFit(after) || before + x.shape[dim] + after < 0) {
    refuse("the pads ", before, " and ", after, " do not fit axis ", dim, " of ",
           toString(x.shape));
  }
  return before + x.shape[dim] + after;
}

}  // namespace

Array padded(const Array& x, int64_t dim, int64_t before, int64_t after, const Array& value) {
  const int64_t size = paddedSize(x, dim, before, after);
  const auto border = [&](int64_t width) {
    Shape shape = x.shape;
    shape[dim] = std::max<int64_t>(width, 0);
    return broadcast(value, shape);
  };
  const Array whole =
      before > 0 || after > 0 ? concatenate({border(before), x, border(after)}, dim) : x;
  return slice(whole, dim, std::max<int64_t>(-before, 0), size);
}

Array padded(const Array& x, int64_t dim, int64_t before, int64_t after, Border border) {
  const int64_t size = x.shape[dim], count = paddedSize(x, dim, before, after);
  if (before <= 0 && after <= 0) return slice(x, dim, -before, count);
  if (size == 0) refuse("cannot pad an empty axis with copies");
  Array index = plus(positions(*x.builder, count), static_cast<double>(-before));
  const Array last = index.scalar(size - 1);
  if (border == Border::Wrap) {
    index = apply(Function::Mod, {index, index.scalar(size)});
  } else if (border == Border::Reflect && size > 1) {
    const Array phase = apply(Function::Mod, {index, index.scalar(2 * (size - 1))});
    index = last - apply(Function::Abs, {phase - last});
  } else {
    index = apply(Function::Min, {apply(Function::Relu, {index}), last});
  }
  return take(x, index, dim);
}

Array cropFirst(const Array& x, int64_t dim, int64_t& before, int64_t& after) {
  const int64_t front = std::min<int64_t>(before, 0), back = std::min<int64_t>(after, 0);
  const int64_t count = paddedSize(x, dim, front, back);
  before -= front;
  after -= back;
  return slice(x, dim, -front, count);
}

}  // namespace partita::arrays
