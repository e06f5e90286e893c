#include "compiler/import/arrays/pooling.h"

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/indexing.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

Pool poolOf(Call& call, size_t axes) {
  Pool pool{call.tensor("self")};
  if (pool.x.shape.size() <= axes) refuse("the shape ", toString(pool.x.shape), " has no channels");
  const Dims kernel = call.integers("kernel_size", axes);
  const Dims strides = call.integers("stride").empty() ? kernel : call.integers("stride", axes);
  const bool roundsUp = call.flag("ceil_mode", false);
  for (auto [size, taps, stride, dilation, pad] :
       llvm::zip(llvm::ArrayRef(pool.x.shape).take_back(axes), kernel, strides,
                 call.integers("dilation", axes, 1), call.integers("padding", axes, 0))) {
    pool.slidings.push_back({size, taps, stride, dilation, pad, pad});
    pool.slidings.back().fit(roundsUp ? Sliding::Fit::PoolRoundedUp : Sliding::Fit::Pool);
  }
  return pool;
}

Pool adaptivePoolOf(Call& call, size_t axes) {
  return Pool::adaptive(call.tensor("self"), call.integers("output_size", axes));
}

Array largest(Call& call, const Pool& pool) {
  if (call.wants(1)) call.give(1, pool.argmax());
  return pool.max();
}

Array average(Call& call, const Pool& pool, Pool::Counted counted) {
  const Outcome made = pool.average(counted);
  call.main(made.main);
  return made.result;
}

template <size_t axes>
Array maxPool(Call& call) {
  return largest(call, poolOf(call, axes));
}

template <size_t axes>
Array adaptiveMaxPool(Call& call) {
  return largest(call, adaptivePoolOf(call, axes));
}

template <size_t axes>
Array averagePool(Call& call) {
  const Pool pool = poolOf(call, axes);
  const bool countsPadding = call.flag("count_include_pad", true);
  if (call.has("divisor_override")) return pool.sum(1 / call.real("divisor_override"));
  return average(call, pool, countsPadding ? Pool::Counted::Padding : Pool::Counted::Elements);
}

template <size_t axes>
Array adaptiveAveragePool(Call& call) {
  return average(call, adaptivePoolOf(call, axes), Pool::Counted::Elements);
}

// Overlapping windows may name one place. Each of them then gets its gradient.
template <int64_t axes>
Array maxUnpool(Call& call) {
  call.ignore({"output_size", "stride", "padding"});
  const auto flat = [](const Array& x) {
    Shape shape(x.shape.begin(), x.shape.begin() + x.dim(-axes));
    shape.push_back(elementCount(Shape(x.shape.end() - axes, x.shape.end())));
    return reshape(x, shape);
  };
  const Array x = flat(call.tensor("self"));
  const Array zeros = flat(broadcast(x.scalar(0), call.shape()));
  const Selection places =
      Selection::along(zeros.shape, flat(call.tensor("indices")), x.rank() - 1, Negative::IsError);
  const Array values = withoutGradient(x);
  Array result = places.overwrite(zeros, values);
  if (call.training()) result = places.combine(Combiner::Sum, result, x - values);
  return reshape(result, call.shape());
}

}  // namespace

Translations poolingOps() {
  return {{"max_pool1d", maxPool<1>},
          {"max_pool2d", maxPool<2>},
          {"max_pool3d", maxPool<3>},
          {"max_pool1d_with_indices", maxPool<1>},
          {"max_pool2d_with_indices", maxPool<2>},
          {"max_pool3d_with_indices", maxPool<3>},
          {"adaptive_max_pool1d", adaptiveMaxPool<1>},
          {"adaptive_max_pool2d", adaptiveMaxPool<2>},
          {"adaptive_max_pool3d", adaptiveMaxPool<3>},
          {"max_unpool2d", maxUnpool<2>},
          {"max_unpool3d", maxUnpool<3>},
          {"avg_pool1d", averagePool<1>},
          {"avg_pool2d", averagePool<2>},
          {"avg_pool3d", averagePool<3>},
          {"adaptive_avg_pool1d", adaptiveAveragePool<1>},
          {"adaptive_avg_pool2d", adaptiveAveragePool<2>},
          {"adaptive_avg_pool3d", adaptiveAveragePool<3>},
          {"_adaptive_avg_pool2d", adaptiveAveragePool<2>},
          {"_adaptive_avg_pool3d", adaptiveAveragePool<3>}};
}

}  // namespace partita::torch_import
