// Convolutions are products of their windows, and pools are reductions of them, so both are split
// and differentiated as those ops are.

#include "compiler/import/onnx/ops/ops.h"
#include "compiler/import/onnx/ops/windows.h"
#include "ir/dialect/types.h"

namespace partita::onnx_import {
namespace {

Array imageOf(Call& call) {
  constexpr int64_t kMostSpatialDims = 8;
  const Array x = call.operand(0);
  x.held();
  if (x.rank() < 3 || x.rank() > 2 + kMostSpatialDims) {
    refuse("the shape ", toString(x.shape), " is not a batch, channels and 1 to ", kMostSpatialDims,
           " dimensions of space");
  }
  return x;
}

// The size of a dimension, as `groups` equal parts in a dimension before it.
Array grouped(const Array& x, int64_t dim, int64_t groups) {
  Shape shape = x.shape;
  shape[dim] /= groups;
  shape.insert(shape.begin() + dim, groups);
  return reshape(x, shape);
}

// Checks that `weight` is [a multiple of the groups, any, kernel...], and returns the kernel.
Shape kernelOf(Call& call, const Array& x, const Array& weight, int64_t groups, bool isTransposed) {
  weight.held();
  if (weight.rank() != x.rank() || groups < 1 || weight.shape[0] % groups != 0 ||
      x.shape[1] != (isTransposed ? weight.shape[0] : weight.shape[1] * groups)) {
    refuse("the weight ", toString(weight.shape), " in ", groups, " groups does not fit ",
           toString(x.shape));
  }
  const Shape kernel(weight.shape.begin() + 2, weight.shape.end());
  if (const Dims* given = call.find<Dims>("kernel_shape"); given != nullptr && *given != kernel) {
    refuse("kernel_shape is ", toString(*given), ", but the weight is ", toString(weight.shape));
  }
  return kernel;
}

// `weight` is [groups, a group's results, its channels, kernel...], or has those two swapped.
Array convolved(Call& call, const Array& x, const Array& weight,
                const std::vector<Sliding>& slidings, int64_t groups, bool isSwapped) {
  enum : int { kBatch, kGroup, kChannel, kResult, kSpace };
  ir::FactorMap map{{{kBatch, kGroup, kChannel}, {kGroup, kResult, kChannel}},
                    {kBatch, kGroup, kResult}};
  if (isSwapped) std::swap(map.operands[1][1], map.operands[1][2]);
  Shape shape{x.shape[0], isSwapped ? groups * weight.shape[1] : weight.shape[0]};
  for (const Sliding& sliding : slidings) {
    const int window = kSpace + 2 * (static_cast<int>(shape.size()) - 2);
    map.operands[0].insert(map.operands[0].end(), {window, window + 1});
    map.operands[1].push_back(window + 1);
    map.result.push_back(window);
    shape.push_back(sliding.count);
  }
  Array windows = windowsOf(x, slidings, x.scalar(0)), weights = weight;
  if (groups == 1) {
    for (ir::Factors* factors : {&map.operands[0], &map.operands[1], &map.result}) {
      std::erase(*factors, kGroup);
    }
  } else {
    windows = grouped(windows, 1, groups);
    weights = grouped(weight, 0, groups);
  }
  const Array y = reshape(
      call.main(x.with(call.builder().dot(map.toString(), windows.value, weights.value))), shape);
  return call.has(2) ? y + alongChannels(call.operand(2), y) : y;
}

Array convolution(Call& call) {
  const Array x = imageOf(call), weight = call.operand(1);
  const int64_t groups = call.integer("group", 1);
  const Shape kernel = kernelOf(call, x, weight, groups, false);
  return convolved(call, x, weight, readSlidings(call, x, kernel, false), groups, false);
}

// Puts `stride - 1` zeros after each element.
Array spread(const Array& x, int64_t dim, int64_t stride) {
  const Array apart = padded(unsqueeze(x, {dim + 1}), dim + 1, 0, stride - 1, x.scalar(0));
  Shape shape = x.shape;
  shape[dim] *= stride;
  return reshape(apart, shape);
}

// A convolution of the spread input with the reversed kernel.
Array transposedConvolution(Call& call) {
  Array x = imageOf(call), weight = call.operand(1);
  const int64_t groups = call.integer("group", 1);
  const Shape kernel = kernelOf(call, x, weight, groups, true);
  const size_t rank = kernel.size();
  const Dims strides = listOf(call, "strides", rank, 1);
  const Dims dilations = listOf(call, "dilations", rank, 1);
  const Dims pads = listOf(call, "pads", 2 * rank, 0);
  const Dims extras = listOf(call, "output_padding", rank, 0);
  call.choice("auto_pad", {"NOTSET", "VALID"});
  std::vector<Sliding> slidings;
  for (size_t at = 0; at < rank; ++at) {
    const auto dim = static_cast<int64_t>(at) + 2;
    x = spread(x, dim, strides[at]);
    weight = slice(weight, dim, kernel[at] - 1, kernel[at], -1);
    Sliding& along = slidings.emplace_back(Sliding{x.shape[dim], kernel[at], 1, dilations[at]});
    along.before = along.span() - 1 - pads[at];
    along.after = along.span() - strides[at] - pads[at + rank] + extras[at];
    along.count = 1 - along.overhang();
    if (along.count < 1) refuse("the pads ", toString(pads), " leave nothing");
  }
  return convolved(call, x, weight, slidings, groups, true);
}

// Windows of a pool, and the dimensions that run within each.
struct Pool {
  explicit Pool(Call& call) : x(imageOf(call)) {
    call.required<Dims>("kernel_shape");
    const Shape kernel = listOf(call, "kernel_shape", x.rank() - 2, 1);
    slidings = readSlidings(call, x, kernel, /*isPool=*/true);
    for (int64_t at = 0; at < x.rank() - 2; ++at) inner.push_back(3 + 2 * at);
  }

  Array x;
  std::vector<Sliding> slidings;
  Dims inner;
};

// A maximum shares its gradient among ties, where PyTorch's pool gives it all to the first.
Array firstLargest(Array windows, const Dims& inner) {
  for (const int64_t dim : llvm::reverse(inner)) {
    const Array best =
        windows.with(windows.builder->argmax(windows.value, dim, false, false), DType::I64);
    const Array places = positions(*windows.builder, windows.shape[dim], windows.rank() - dim - 1);
    const Array isBest = apply(Function::Equal, {places, unsqueeze(best, {dim})});
    windows = reduce(Combiner::Sum, where(isBest, windows, windows.scalar(0)), {dim});
  }
  return windows;
}

Array maxPool(Call& call) {
  const Pool pool(call);
  call.flag("storage_order");  // Of the second result, which is refused.
  const DType held = ir::computeTypeFor(pool.x.type);
  const Array lowest =
      Array::of(call.builder(), pool.x.type, {held, {}, {ir::identityOf(Reduction::Max, held)}});
  const Array windows = windowsOf(pool.x, pool.slidings, lowest);
  return call.training() ? firstLargest(windows, pool.inner)
                         : reduce(Combiner::Max, windows, pool.inner);
}

Array averagePool(Call& call) {
  const Pool pool(call);
  const bool countsPadding = call.flag("count_include_pad");
  const Array sums = call.main(
      reduce(Combiner::Sum, windowsOf(pool.x, pool.slidings, pool.x.scalar(0)), pool.inner));
  // Before opset 19 ONNX Runtime also counts what a lone window overhangs by.
  const bool countsAll = countsPadding && call.opset() < 19 && !call.flag("ceil_mode");
  Array counts = pool.x.scalar(1);
  for (auto [at, along] : llvm::enumerate(pool.slidings)) {
    const Array starts = times(positions(call.builder(), along.count, 1), along.stride);
    const Array places = starts + times(positions(call.builder(), along.kernel), along.dilation);
    const Array first = places.scalar(countsPadding ? 0 : along.before);
    const Array end = places.scalar(along.before + along.size + (countsPadding ? along.after : 0) +
                                    (countsAll ? std::max<int64_t>(along.overhang(), 0) : 0));
    const Array inside = cast(apply(Function::And, {first <= places, places < end}), pool.x.type);
    Shape shape(pool.slidings.size() - at, 1);
    shape[0] = along.count;
    counts = counts * reshape(reduce(Combiner::Sum, inside, {1}), shape);
  }
  return sums / counts;
}

Array normOf(Call& call, const Array& x, const Dims& dims) {
  const int64_t p = call.integer("p", 2);
  if (p < 1) refuse("p is ", p, ", but must be at least 1");
  const Array powers = apply(Function::Pow, {apply(Function::Abs, {x}), x.scalar(p)});
  return apply(Function::Pow, {call.main(reduce(Combiner::Sum, powers, dims)), x.scalar(1.0 / p)});
}

Array lpPool(Call& call) {
  const Pool pool(call);
  return normOf(call, windowsOf(pool.x, pool.slidings, pool.x.scalar(0)), pool.inner);
}

Array globalAveragePool(Call& call) {
  const Array x = imageOf(call);
  const Array sums = call.main(reduce(Combiner::Sum, x, x.dimsFrom(2)));
  const int64_t count = x.size() / sums.size();
  return unsqueeze(sums / x.scalar(count), x.dimsFrom(2));
}

Array globalMaxPool(Call& call) {
  const Array x = imageOf(call);
  const Dims space = x.dimsFrom(2);
  return unsqueeze(
      call.main(call.training() ? firstLargest(x, space) : reduce(Combiner::Max, x, space)), space);
}

Array globalLpPool(Call& call) {
  const Array x = imageOf(call);
  return unsqueeze(normOf(call, x, x.dimsFrom(2)), x.dimsFrom(2));
}

}  // namespace

Translations convolvingOps() {
  return {{"Conv", convolution},
          {"ConvTranspose", transposedConvolution},
          {"MaxPool", maxPool},
          {"AveragePool", averagePool},
          {"LpPool", lpPool},
          {"GlobalAveragePool", globalAveragePool},
          {"GlobalMaxPool", globalMaxPool},
          {"GlobalLpPool", globalLpPool}};
}

}  // namespace partita::onnx_import
