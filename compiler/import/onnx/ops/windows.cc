#include "compiler/import/onnx/ops/windows.h"

namespace partita::onnx_import {
namespace {

// Far above any real model's, and small enough that no product of two overflows.
constexpr int64_t kLargestSetting = int64_t{1} << 24;

Array windowsAlong(Array x, int64_t dim, const Sliding& sliding, const Array& padding) {
  x = padded(x, dim, sliding.before, sliding.after + sliding.overhang(), padding);
  Shape shape = x.shape;
  shape[dim] = sliding.kernel;
  shape.insert(shape.begin() + dim, sliding.count);
  if (sliding.kernel == 1) return reshape(slice(x, dim, 0, sliding.count, sliding.stride), shape);
  // Windows that tile the dimension, as an image's patches do, need no lookup.
  if (sliding.dilation == 1 && (sliding.stride == sliding.kernel || sliding.count == 1)) {
    return reshape(x, shape);
  }
  const auto stepsOf = [&](int64_t count, int64_t step, int64_t trailing) {
    return times(positions(*x.builder, count, trailing), static_cast<double>(step));
  };
  return take(
      x, stepsOf(sliding.count, sliding.stride, 1) + stepsOf(sliding.kernel, sliding.dilation, 0),
      dim);
}

}  // namespace

Dims listOf(Call& call, const std::string& name, size_t count, int64_t least) {
  const Dims* given = call.find<Dims>(name);
  if (given == nullptr) return Dims(count, least);
  const auto fits = [&](int64_t number) { return number >= least && number <= kLargestSetting; };
  if (given->size() != count || !llvm::all_of(*given, fits)) {
    refuse(name, " is ", toString(*given), ", but must be ", count, " numbers from ", least, " to ",
           kLargestSetting);
  }
  return *given;
}

std::vector<Sliding> readSlidings(Call& call, const Array& x, const Shape& kernel, bool isPool) {
  const bool roundsUp = isPool && call.flag("ceil_mode");
  const size_t rank = kernel.size();
  const Dims strides = listOf(call, "strides", rank, 1);
  const Dims dilations = listOf(call, "dilations", rank, 1);
  const Dims pads = listOf(call, "pads", 2 * rank, 0);
  const std::string mode = call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  if (mode != "NOTSET" && pads != Dims(2 * rank)) refuse("has both pads and auto_pad ", mode);
  std::vector<Sliding> slidings;
  for (size_t at = 0; at < rank; ++at) {
    Sliding& along = slidings.emplace_back(Sliding{x.shape[at + 2], kernel[at], strides[at],
                                                   dilations[at], pads[at], pads[at + rank]});
    if (along.kernel > kLargestSetting) refuse("the kernel ", toString(kernel), " is too large");
    if (mode.starts_with("SAME")) {
      along.count = ceilDiv(along.size, along.stride);
      const int64_t total = std::max<int64_t>(along.overhang(), 0);
      along.before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      along.after = total - along.before;
      continue;
    }
    const int64_t room = -along.overhang();
    // As in ONNX Runtime, a pool's only window may overhang by less than a stride.
    if (room < (isPool ? 1 - along.stride : 0)) {
      refuse("the kernel ", toString(kernel), " does not fit in ", toString(x.shape));
    }
    along.count = (roundsUp && room > 0 ? ceilDiv(room, along.stride) : room / along.stride) + 1;
    // Rounding up adds no window that starts past the data.
    if (roundsUp && (along.count - 1) * along.stride >= along.before + along.size) --along.count;
  }
  return slidings;
}

Array padded(const Array& x, int64_t dim, int64_t before, int64_t after, const Array& value) {
  const auto border = [&](int64_t width) {
    Shape shape = x.shape;
    shape[dim] = std::max<int64_t>(width, 0);
    return broadcast(value, shape);
  };
  if (before == 0 && after == 0) return x;
  const Array whole = concatenate({border(before), x, border(after)}, dim);
  return slice(whole, dim, std::max<int64_t>(-before, 0), before + x.shape[dim] + after);
}

Array windowsOf(Array x, const std::vector<Sliding>& slidings, const Array& padding) {
  for (auto [at, sliding] : llvm::enumerate(slidings)) {
    x = windowsAlong(x, 2 + 2 * static_cast<int64_t>(at), sliding, padding);
  }
  return x;
}

}  // namespace partita::onnx_import
