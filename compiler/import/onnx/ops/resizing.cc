#include "compiler/import/arrays/resizing.h"

#include <cmath>

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/grid_sampling.h"
#include "compiler/import/arrays/padding.h"
#include "compiler/import/onnx/ops/ops.h"

namespace partita::onnx_import {
namespace {

// One that is resized.
struct Axis {
  // Where an element of the result lies in the input. It is in f32, as in ONNX Runtime, since the
  // rounding decides which element is nearest.
  float sourceOf(int64_t element, const std::string& mode) const {
    const auto at = static_cast<float>(element), last = static_cast<float>(given - 1);
    const auto steps = static_cast<float>(size - 1);
    if (mode == "asymmetric") return at / scale;
    if (mode == "tf_half_pixel_for_nn") return (at + 0.5F) / scale;
    if (mode == "align_corners") return size == 1 ? 0 : at * last / steps;
    if (mode == "tf_crop_and_resize") {
      return size == 1 ? (start + end) * last / 2
                       : start * last + at * (end - start) * last / steps;
    }
    if (mode == "pytorch_half_pixel" && size == 1) return 0;
    const float source = (at + 0.5F) / scale - 0.5F;
    if (mode != "half_pixel_symmetric") return source;
    return source + (static_cast<float>(given) - static_cast<float>(size) / scale) / 2;
  }

  int64_t given = 1, size = 1;
  float scale = 1;
  float start = 0, end = 1;  // Of the region, as shares of the input.
};

int64_t sizeFrom(double size) {
  if (!(size >= 0 && size < 0x1p56)) refuse("cannot resize to ", size, " elements");
  return static_cast<int64_t>(size);
}

std::vector<double> realsOf(Call& call, size_t operand) {
  const bool isGiven = call.has(operand) && !call.operand(operand).isEmpty();
  return isGiven ? call.valueOf(operand).reals() : std::vector<double>();
}

std::vector<Axis> axesByScales(const Shape& given, const std::vector<double>& scales) {
  std::vector<Axis> axes;
  for (auto [size, exact] : llvm::zip(given, scales)) {
    const auto scale = static_cast<float>(exact);
    if (!(scale > 0)) refuse("a scale is ", scale, ", which is not positive");
    axes.push_back({size, sizeFrom(static_cast<float>(size) * scale), scale});
  }
  return axes;
}

std::vector<Axis> axesBySizes(const Shape& given, const Dims& sizes, const std::string& policy) {
  std::vector<Axis> axes;
  for (auto [from, to] : llvm::zip(given, checkedShape(sizes))) {
    axes.push_back({from, to, static_cast<float>(to) / static_cast<float>(from)});
  }
  if (policy == "stretch" || axes.empty()) return axes;
  const auto [least, most] = std::ranges::minmax(axes, {}, &Axis::scale);
  for (Axis& axis : axes) {
    axis.scale = policy == "not_larger" ? least.scale : most.scale;
    axis.size = sizeFrom(std::round(axis.scale * static_cast<float>(axis.given)));
  }
  return axes;
}

struct Interpolation {
  Array operator()(const Array& x, int64_t dim, const Axis& axis) const {
    const auto source = [&](int64_t at) -> double { return axis.sourceOf(at, coordinates); };
    if (mode == "nearest") {
      return resizedToNearest(x, dim, axis.size,
                              [&](int64_t at) { return nearestTo(source(at), axis); });
    }
    return resized(x, dim, axis.size, source,
                   {mode == "cubic" ? Filter::Kind::Cubic : Filter::Kind::Linear, cubicSlope,
                    antialiases ? std::max(1.0 / axis.scale, 1.0) : 1, dropsOutside});
  }

  double nearestTo(double place, const Axis& axis) const {
    if (rounding == "round_prefer_floor") return std::ceil(place - 0.5);
    if (rounding == "round_prefer_ceil") return std::floor(place + 0.5);
    // Before opset 11 there is no choice, and shrinking rounds up.
    const bool roundsUp = rounding.empty() ? axis.scale < 1 : rounding == "ceil";
    return roundsUp ? std::ceil(place) : std::floor(place);
  }

  std::string mode, coordinates = "asymmetric", rounding;
  double cubicSlope = -0.75;
  bool antialiases = false, dropsOutside = false;
};

Array interpolated(const Array& x, const Dims& dims, const std::vector<Axis>& axes,
                   const Interpolation& how) {
  Dims changed;
  std::vector<Axis> changes;
  for (auto [dim, axis] : llvm::zip(dims, axes)) {
    if (axis.scale == 1 && axis.size == axis.given && axis.start == 0 && axis.end == 1) continue;
    changed.push_back(dim);
    changes.push_back(axis);
  }
  return resizedAlong(x, changed, [&](const Array& y, int64_t dim, size_t index) {
    return how(y, dim, changes[index]);
  });
}

// Upsample, and Resize before opset 11.
Array upsample(Call& call) {
  const Array x = call.operand(0);
  x.held();
  std::vector<double> scales = realsOf(call, 1);
  if (call.opset() < 9) llvm::append_range(scales, call.required<std::vector<double>>("scales"));
  if (scales.size() != x.shape.size())
    refuse("has ", scales.size(), " scales for ", toString(x.shape));
  return interpolated(x, x.dimsFrom(0), axesByScales(x.shape, scales),
                      {call.choice("mode", {"nearest", "linear"})});
}

// Puts `value` wherever the region leaves the input.
Array extrapolated(Array y, const Dims& dims, const std::vector<Axis>& axes, double value) {
  for (auto [dim, axis] : llvm::zip(dims, axes)) {
    std::vector<int64_t> isOutside(axis.size);
    for (int64_t at = 0; at < axis.size; ++at) {
      const float place = axis.sourceOf(at, "tf_crop_and_resize");
      isOutside[at] = place < 0 || place > static_cast<float>(axis.given - 1) ? 1 : 0;
    }
    if (!llvm::is_contained(isOutside, 1)) continue;
    Shape shape(y.rank() - dim, 1);
    shape[0] = axis.size;
    y = replaced(y, cast(integers(*y.builder, shape, isOutside), DType::Bool), value);
  }
  return y;
}

// ONNX's tests align the corners of the length before it is rounded. Its runtime and PyTorch don't.
void expectWholeLengths(const std::vector<Axis>& axes) {
  for (const Axis& axis : axes) {
    const float length = axis.scale * static_cast<float>(axis.given);
    if (length == static_cast<float>(axis.size)) continue;
    refuse("aligns the corners of ", length, " elements, on which runtimes disagree; give sizes");
  }
}

Array resize(Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Array x = call.operand(0);
  x.held();
  const Interpolation how{
      call.choice("mode", {"nearest", "linear", "cubic"}),
      call.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      call.real("cubic_coeff_a", -0.75),
      call.flag("antialias"),
      call.flag("exclude_outside")};
  const Dims* chosen = call.find<Dims>("axes");
  const Dims dims = chosen != nullptr ? x.dims(*chosen) : x.dimsFrom(0);
  Shape given;
  for (const int64_t dim : dims) given.push_back(x.shape[dim]);

  const std::vector<double> scales = realsOf(call, 2);
  const Dims sizes = call.has(3) ? call.integersOf(3) : Dims();
  if (scales.size() + sizes.size() != dims.size() || (!scales.empty() && !sizes.empty())) {
    refuse("needs either a scale or a size for each of ", dims.size(), " axes");
  }
  const std::string policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<Axis> axes =
      scales.empty() ? axesBySizes(given, sizes, policy) : axesByScales(given, scales);
  if (how.coordinates == "align_corners" && !scales.empty() && call.producer() != "pytorch") {
    expectWholeLengths(axes);
  }
  const double beyond = call.real("extrapolation_value", 0);
  if (how.coordinates != "tf_crop_and_resize") {
    if (call.has(1)) call.operand(1);  // The region counts only for cropping.
    return interpolated(x, dims, axes, how);
  }
  const std::vector<double> region = realsOf(call, 1);
  if (region.size() != 2 * axes.size()) refuse("the region is not two numbers for each axis");
  for (auto [index, axis] : llvm::enumerate(axes)) {
    axis.start = static_cast<float>(region[index]);
    axis.end = static_cast<float>(region[index + axes.size()]);
  }
  const Array y = interpolated(x, dims, axes, how);
  return y.isEmpty() ? y : extrapolated(y, dims, axes, beyond);
}

Array sampleGrid(Call& call) {
  using enum GridSampling::Mode;
  using enum GridSampling::Outside;
  const std::string mode =
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string outside = call.choice("padding_mode", {"zeros", "border", "reflection"});
  return sampled(call.operand(0), call.operand(1),
                 {mode == "nearest"         ? Nearest
                  : mode.ends_with("cubic") ? Cubic
                                            : Linear,
                  outside == "zeros"    ? Zeros
                  : outside == "border" ? Border
                                        : Reflection,
                  call.flag("align_corners")});
}

Array makeGrid(Call& call) {
  return affineGrid(call.operand(0), call.integersOf(1), call.flag("align_corners"));
}

Array cropOrPad(Call& call) {
  Array x = call.operand(0);
  const Dims* chosen = call.find<Dims>("axes");
  const Dims dims = chosen != nullptr ? x.dims(*chosen) : x.dimsFrom(0);
  const Shape sizes = checkedShape(call.integersOf(1));
  if (sizes.size() != dims.size())
    refuse("has ", sizes.size(), " sizes for ", dims.size(), " axes");
  for (auto [dim, size] : llvm::zip(dims, sizes)) {
    const int64_t growth = size - x.shape[dim];
    x = padded(x, dim, growth / 2, growth - growth / 2, x.scalar(0));
  }
  return x;
}

}  // namespace

Translations resizingOps() {
  return {{"Resize", resize},
          {"Upsample", upsample},
          {"GridSample", sampleGrid},
          {"AffineGrid", makeGrid},
          {"CenterCropPad", cropOrPad}};
}

}  // namespace partita::onnx_import
