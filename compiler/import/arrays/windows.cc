#include "compiler/import/arrays/windows.h"

#include "compiler/import/arrays/padding.h"

namespace partita::arrays {
namespace {

// [windows, kernel]: where each tap lies in the padded dimension.
Array placesOf(ir::Builder& builder, const Sliding& along) {
  return times(positions(builder, along.count, 1), static_cast<double>(along.stride)) +
         times(positions(builder, along.kernel), static_cast<double>(along.dilation));
}

// Windows that tile the dimension, as an image's patches do, need no lookup.
bool tiles(const Sliding& along) {
  return along.span() == along.kernel && (along.stride == along.kernel || along.count == 1);
}

Array unfoldedAlong(Array x, int64_t dim, const Sliding& along, const Array& padding) {
  x = padded(x, dim, along.before, along.after + along.overhang(), padding);
  Shape shape = x.shape;
  shape[dim] = along.kernel;
  shape.insert(shape.begin() + dim, along.count);
  if (along.kernel == 1) return reshape(slice(x, dim, 0, along.count, along.stride), shape);
  return tiles(along) ? reshape(x, shape) : take(x, placesOf(*x.builder, along), dim);
}

Array foldedAlong(Array windows, int dim, const Sliding& along) {
  const int64_t after = along.after + along.overhang();
  Shape shape = windows.shape;
  shape.erase(shape.begin() + dim + 1);
  shape[dim] = along.before + along.size + after;
  if (!tiles(along)) {
    const ir::Term updates = ir::Builder::plain(windows.held());
    const ir::Term places{placesOf(*windows.builder, along).value, {dim, dim + 1}};
    const auto sums = static_cast<int>(windows.rank());
    ir::TermBuilder::OpSpec spec{.result = ir::without(updates.factors, {dim + 1}),
                                 .newSizes = {{sums, shape[dim]}}};
    spec.result[dim] = sums;
    windows =
        windows.with(windows.builder->create<ir::ScatterAddOp>({updates, places}, spec).value);
  }
  return padded(reshape(windows, shape), dim, -along.before, -after, windows.scalar(0));
}

// For windows whose space starts at `first`: the order that has all kernels, and then all windows.
Dims kernelsFirst(int64_t first, int64_t axes) {
  Dims order = Array{.shape = Shape(first)}.dimsFrom(0);
  for (const int64_t offset : {1, 0}) {
    for (int64_t axis = 0; axis < axes; ++axis) order.push_back(first + 2 * axis + offset);
  }
  return order;
}

int64_t productOf(const Slidings& slidings, int64_t Sliding::* member) {
  Shape sizes;
  for (const Sliding& along : slidings) sizes.push_back(along.*member);
  return elementCount(checkedShape(sizes));
}

}  // namespace

void Sliding::check() const {
  // Far above any real model's, and small enough that no product of two overflows.
  constexpr int64_t kLargestSetting = int64_t{1} << 24, kLargestSize = int64_t{1} << 31;
  const auto expect = [](const char* name, int64_t number, int64_t least, int64_t most) {
    if (number >= least && number <= most) return;
    refuse(name, " is ", number, ", but must be from ", least, " to ", most);
  };
  expect("a size", size, 1, kLargestSize);
  expect("a size", count, 1, kLargestSize);
  expect("the kernel", kernel, 1, kLargestSetting);
  expect("a stride", stride, 1, kLargestSetting);
  expect("a dilation", dilation, 1, kLargestSetting);
  expect("a pad", before, 0, kLargestSetting);
  expect("a pad", after, 0, kLargestSetting);
}

void Sliding::fit(Fit how) {
  count = 1;
  check();
  const int64_t room = -overhang();
  if (room < (how == Fit::Convolution ? 0 : 1 - stride)) {
    refuse("the kernel of ", span(), " does not fit in ", before + size + after, " elements");
  }
  const bool roundsUp = how == Fit::PoolRoundedUp;
  count = (roundsUp && room > 0 ? ceilDiv(room, stride) : room / stride) + 1;
  // Rounding up adds no window that starts past the data.
  if (roundsUp && (count - 1) * stride >= before + size) --count;
}

void Sliding::padToSame(bool isOddAfter) {
  before = after = 0;
  check();
  count = ceilDiv(size, stride);
  const int64_t total = std::max<int64_t>(overhang(), 0);
  before = isOddAfter ? total / 2 : total - total / 2;
  after = total - before;
}

void Sliding::findSize(int64_t extra) {
  size = 1;
  check();
  if (extra < 0 || extra > INT32_MAX) refuse("cannot add ", extra, " elements to the output");
  size += overhang() + extra;
  if (size < 1) refuse("the pads ", before, " and ", after, " leave nothing");
}

Array unfolded(Array x, const Slidings& slidings, const Array& padding) {
  int64_t dim = x.rank() - std::ssize(slidings);
  for (const Sliding& along : slidings) {
    x = unfoldedAlong(x, dim, along, padding);
    dim += 2;
  }
  return x;
}

Array folded(Array windows, const Slidings& slidings) {
  auto dim = static_cast<int>(windows.rank() - 2 * std::ssize(slidings));
  for (const Sliding& along : slidings) windows = foldedAlong(windows, dim++, along);
  return windows;
}

Array imageToColumns(const Array& x, const Slidings& slidings) {
  const int64_t first = x.rank() - std::ssize(slidings);
  if (first < 1) refuse("the shape ", toString(x.shape), " has no channels");
  const Array windows = unfolded(x, slidings, x.scalar(0));
  Shape shape(x.shape.begin(), x.shape.begin() + first);
  shape.back() *= productOf(slidings, &Sliding::kernel);
  shape.push_back(productOf(slidings, &Sliding::count));
  return reshape(transpose(windows, kernelsFirst(first, std::ssize(slidings))), shape);
}

Array columnsToImage(const Array& columns, const Slidings& slidings) {
  const int64_t first = columns.rank() - 1, taps = productOf(slidings, &Sliding::kernel);
  if (first < 1 || columns.shape[first - 1] % taps != 0 ||
      columns.shape[first] != productOf(slidings, &Sliding::count)) {
    refuse("the shape ", toString(columns.shape), " is not that of ",
           productOf(slidings, &Sliding::count), " windows of ", taps, " elements");
  }
  Shape shape(columns.shape.begin(), columns.shape.end() - 1);
  shape.back() /= taps;
  for (const Sliding& along : slidings) shape.push_back(along.kernel);
  for (const Sliding& along : slidings) shape.push_back(along.count);
  Dims order(shape.size());
  for (auto [at, dim] : llvm::enumerate(kernelsFirst(first, std::ssize(slidings)))) {
    order[dim] = static_cast<int64_t>(at);
  }
  return folded(transpose(reshape(columns, shape), order), slidings);
}

}  // namespace partita::arrays
