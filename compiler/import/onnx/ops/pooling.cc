#include "compiler/import/arrays/pooling.h"

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/indexing.h"
#include "compiler/import/arrays/reductions.h"
#include "compiler/import/onnx/ops/ops.h"
#include "compiler/import/onnx/ops/windows.h"

namespace partita::onnx_import {
namespace {

Shape kernelOf(Call& call, const Array& x) {
  call.required<Dims>("kernel_shape");
  return listOf(call, "kernel_shape", x.rank() - 2, 1);
}

Pool poolOf(Call& call) {
  const Array x = imageOf(call);
  const auto how = call.flag("ceil_mode") ? Sliding::Fit::PoolRoundedUp : Sliding::Fit::Pool;
  return {x, fittedSlidings(call, x, kernelOf(call, x), how)};
}

Array withAxesReversed(Array place, llvm::ArrayRef<int64_t> space) {
  Array reversed = place.scalar(0);
  for (const int64_t size : llvm::reverse(space)) {
    reversed =
        reversed * static_cast<double>(size) + apply(Function::Mod, {place, place.scalar(size)});
    place = place / place.scalar(size);
  }
  return reversed;
}

// Its indices count through the whole input.
Array maxPool(Call& call) {
  const Pool pool = poolOf(call);
  const bool isColumnMajor = call.flag("storage_order");
  if (call.wants(1)) {
    const Array& x = pool.x;
    const Array place = pool.argmax();
    const Array planes = positions(call.builder(), x.shape[0], x.rank() - 1) * x.shape[1] +
                         positions(call.builder(), x.shape[1], x.rank() - 2);
    const llvm::ArrayRef space = llvm::ArrayRef(x.shape).drop_front(2);
    call.give(1, planes * sizeAlong(x, x.dimsFrom(2)) +
                     (isColumnMajor ? withAxesReversed(place, space) : place));
  }
  return pool.max();
}

Array maxUnpool(Call& call) {
  const Array x = imageOf(call), indices = call.operand(1);
  if (indices.shape != x.shape)
    refuse("the indices ", toString(indices.shape), " do not fit ", toString(x.shape));
  Shape shape(x.shape.begin(), x.shape.begin() + 2);
  for (Sliding& along :
       readSlidings(call, llvm::ArrayRef(x.shape).drop_front(2), kernelOf(call, x))) {
    along.count = along.size;
    along.findSize(0);
    shape.push_back(along.size);
  }
  // ONNX's tests and its runtime disagree on which of two shapes the indices would count through.
  if (call.has(2) && call.integersOf(2) != shape)
    refuse("output_shape can only be ", toString(shape));
  const Shape flat{elementCount(checkedShape(shape))};
  checkIndices(call.known(), indices, flat[0], Negative::IsError);
  const Selection places = Selection::ofSlices(flat, indices, 0, Negative::IsError);
  return reshape(places.overwrite(broadcast(x.scalar(0), flat), x), shape);
}

Array averagePool(Call& call) {
  using enum Pool::Counted;
  // Before opset 19 ONNX Runtime also counts what a lone window overhangs by.
  const bool mayCountAll = call.opset() < 19 && !call.flag("ceil_mode");
  const Outcome made = poolOf(call).average(!call.flag("count_include_pad") ? Elements
                                            : mayCountAll                   ? All
                                                                            : Padding);
  call.main(made.main);
  return made.result;
}

Array normOf(Call& call, const Array& x, llvm::function_ref<Array(const Array&)> sum) {
  const int64_t p = call.integer("p", 2);
  if (p < 1) refuse("p is ", p, ", but must be at least 1");
  const Array powers = apply(Function::Pow, {absolute(x), x.scalar(p)});
  return apply(Function::Pow, {call.main(sum(powers)), x.scalar(1.0 / p)});
}

Array lpPool(Call& call) {
  const Pool pool = poolOf(call);
  return normOf(call, pool.x,
                [&](const Array& powers) { return Pool{powers, pool.slidings}.sum(); });
}

Array globalAveragePool(Call& call) {
  const Array x = imageOf(call);
  const Dims space = x.dimsFrom(2);
  return unsqueeze(call.main(sumOver(x, space)) / x.scalar(sizeAlong(x, space)), space);
}

// A reduction can be split, but shares its gradient among ties. A pool gives it all to the first.
Array globalMaxPool(Call& call) {
  const Array x = imageOf(call);
  const Dims space = x.dimsFrom(2);
  if (call.training()) return Pool::adaptive(x, Shape(space.size(), 1)).max();
  return unsqueeze(call.main(reduce(Combiner::Max, x, space)), space);
}

Array globalLpPool(Call& call) {
  const Array x = imageOf(call);
  const Dims space = x.dimsFrom(2);
  return unsqueeze(normOf(call, x, [&](const Array& powers) { return sumOver(powers, space); }),
                   space);
}

// Divides by a power of the mean square of neighbouring channels.
Array localResponseNorm(Call& call) {
  const Array x = call.operand(0);
  const int64_t size = call.required<int64_t>("size");
  Dims order = x.dimsFrom(0);
  std::swap(order[x.dim(1)], order.back());
  Sliding along{.size = x.shape[1], .kernel = size};
  along.padToSame(/*isOddAfter=*/true);
  const double share = call.real("alpha", 1e-4F) / static_cast<double>(size);
  const Array sums = call.main(Pool{transpose(x * x, order), {along}}.sum(share));
  return x / apply(Function::Pow, {transpose(sums, order) + call.real("bias", 1),
                                   x.scalar(call.real("beta", 0.75))});
}

}  // namespace

Translations poolingOps() {
  return {{"MaxPool", maxPool},
          {"MaxUnpool", maxUnpool},
          {"AveragePool", averagePool},
          {"LpPool", lpPool},
          {"GlobalAveragePool", globalAveragePool},
          {"GlobalMaxPool", globalMaxPool},
          {"GlobalLpPool", globalLpPool},
          {"LRN", localResponseNorm}};
}

}  // namespace partita::onnx_import
