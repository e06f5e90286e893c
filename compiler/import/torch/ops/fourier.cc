// Fourier transforms, as products with their matrices. So they shard and train as any product does.

#include <cmath>
#include <numbers>

#include "base/support/text.h"
#include "compiler/import/arrays/einsum.h"
#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/torch/ops/complex.h"

namespace partita::torch_import {
namespace {

// Which side is real. The other then holds half of the last dimension, and may hold all.
enum class Real { Neither, Input, Output };

struct Transform {
  bool isInverse = false;
  double power = 0;  // Of the length, by which the results are divided.
};

// Takes `x`, cut or padded to `length` along `dim`, to the first `count` results.
Complex transformed(Complex x, int64_t dim, int64_t length, int64_t count, const Transform& how,
                    bool hasHalf) {
  constexpr int64_t kLongest = 1 << 14;
  if (length < 1 || length > kLongest) {
    refuse("transforms ", length, " elements; from 1 to ", kLongest, " are supported");
  }
  const int64_t used = std::min(x.real.shape[dim], hasHalf ? length / 2 + 1 : length);
  const Array from = positions(*x.real.builder, used, 1), to = positions(*x.real.builder, count);
  const Array turns = apply(Function::Mod, {from * to, from.scalar(length)});
  const Array angles =
      cast(turns, DType::F32) * ((how.isInverse ? 2 : -2) * std::numbers::pi / length);
  Array weights = angles.scalar(std::pow(length, -how.power));
  // An element that has a mirror image counts twice.
  if (hasHalf) weights = where(equal(from, 0) | equal(from * 2, length), weights, weights * 2);
  // The sines of half turns must be exactly 0, or the angle of a real result could flip.
  const Array sines = replaced(apply(Function::Sin, {angles}), equal(turns * 2, length), 0);
  const Complex matrix{apply(Function::Cos, {angles}) * weights, sines * weights};
  const std::string after =
      std::string("abcdefghijklmnopqrstuvwx").substr(0, x.real.rank() - dim - 1);
  return multiplied(x, matrix, [&](const Array& values, const Array& factors) {
    return einsum(concat("...y", after, ",yz->...z", after),
                  {slice(values, dim, 0, used), factors});
  });
}

// `sizes` are the lengths that the call asks for, if any. The recorded shape shows all but one.
Array transform(Call& call, const Dims& given, const Dims& sizes, Real real, const Transform& how) {
  Complex x = complexOperand(call, "self");
  Dims dims = x.real.dims(given);
  if (dims.empty() || x.real.shape.size() != call.shape().size())
    refuse("has no dimension to transform");
  const int64_t last = dims.back();
  // The halved dimension comes first from real numbers, and last to them.
  if (real == Real::Input) std::ranges::reverse(dims);
  for (const int64_t dim : dims) {
    int64_t length = call.shape()[dim];
    if (real == Real::Input && dim == last) {
      length = sizes.empty() || sizes.back() == -1 ? x.real.shape[dim] : sizes.back();
    }
    x = transformed(x, dim, length, call.shape()[dim], how, real == Real::Output && dim == last);
  }
  return complexResult(call, x);
}

// As torch.fft.fft, fft2 and, with a `rank` of 0, fftn.
template <int rank, Real real, bool isInverse>
Array named(Call& call) {
  const Dims sizes = call.integers(rank == 1 ? "n" : "s");
  Dims dims = call.integers("dim");
  const int64_t count = rank > 0 ? rank : std::ssize(sizes.empty() ? call.shape() : sizes);
  for (int64_t dim = -count; dim < 0 && !call.has("dim"); ++dim) dims.push_back(dim);
  const std::string norm = call.text("norm", "backward");
  const double power = norm == "ortho" ? 0.5 : (norm == "backward") == isInverse ? 1 : 0;
  return transform(call, dims, sizes, real, {isInverse, power});
}

template <Real real>
Array core(Call& call) {
  call.ignore({"onesided", "last_dim_size"});
  return transform(call, call.integers("dim"), {}, real,
                   {!call.flag("forward", real != Real::Output), call.real("normalization") / 2});
}

}  // namespace

Translations fourierOps() {
  using enum Real;
  return {{"fft_fft", named<1, Neither, false>},
          {"fft_ifft", named<1, Neither, true>},
          {"fft_fft2", named<2, Neither, false>},
          {"fft_ifft2", named<2, Neither, true>},
          {"fft_fftn", named<0, Neither, false>},
          {"fft_ifftn", named<0, Neither, true>},
          {"fft_rfft", named<1, Input, false>},
          {"fft_irfft", named<1, Output, true>},
          {"fft_rfft2", named<2, Input, false>},
          {"fft_irfft2", named<2, Output, true>},
          {"fft_rfftn", named<0, Input, false>},
          {"fft_irfftn", named<0, Output, true>},
          {"_fft_c2c", core<Neither>},
          {"_fft_r2c", core<Input>},
          {"_fft_c2r", core<Output>}};
}

}  // namespace partita::torch_import
