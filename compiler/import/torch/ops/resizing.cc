// Ops that change the size of a tensor's space: interpolation, padding and sampling.

#include "compiler/import/arrays/resizing.h"

#include <cmath>

#include "base/support/text.h"
#include "compiler/import/arrays/grid_sampling.h"
#include "compiler/import/arrays/padding.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

// PyTorch works places out in f32, and their rounding decides which element is nearest.
struct Axis {
  int64_t given = 1, size = 1;
  double scale = 0;  // As the caller gave it, or else 0.

  float step() const {
    return scale > 0 ? static_cast<float>(1 / scale)
                     : static_cast<float>(given) / static_cast<float>(size);
  }
};

Array resizeSpace(Call& call, llvm::function_ref<Array(const Array&, int64_t, Axis)> resize) {
  const Array x = call.tensor(call.overload() == "vec" ? "input" : "self");
  const Shape& shape = call.shape();
  if (x.rank() < 3 || x.rank() > 5 || x.shape.size() != shape.size()) {
    refuse("cannot resize ", toString(x.shape), " to ", toString(shape));
  }
  const Dims space = x.dimsFrom(2);
  call.ignore({"output_size"});
  std::vector<double> scales = call.reals("scale_factors");
  if (scales.empty() && space.size() == 1) scales = {call.real("scales", 0)};
  if (scales.empty()) {
    const std::array names{"scales_d", "scales_h", "scales_w"};
    for (const char* name : llvm::ArrayRef(names).take_back(space.size())) {
      scales.push_back(call.real(name, 0));
    }
  }
  if (scales.size() != space.size()) refuse("has ", scales.size(), " scales for ", toString(shape));
  return resizedAlong(x, space, [&](const Array& y, int64_t dim, size_t axis) {
    return resize(y, dim, {y.shape[dim], shape[axis + 2], scales[axis]});
  });
}

Array nearest(Call& call) {
  const bool mayIgnoreScale = call.shape().size() > 3;
  return resizeSpace(call, [&](const Array& x, int64_t dim, Axis axis) {
    if (mayIgnoreScale && (axis.size == axis.given || axis.size == 2 * axis.given)) axis.scale = 0;
    return resizedToNearest(x, dim, axis.size, [&](int64_t at) {
      return std::floor(static_cast<float>(at) * axis.step());
    });
  });
}

Array exactlyNearest(Call& call) {
  return resizeSpace(call, [](const Array& x, int64_t dim, Axis axis) {
    return resizedToNearest(x, dim, axis.size, [&](int64_t at) {
      return std::floor((static_cast<float>(at) + 0.5F) * axis.step());
    });
  });
}

float stepBetween(const Axis& axis, bool alignsCorners) {
  if (!alignsCorners) return axis.step();
  return axis.size > 1 ? Axis{axis.given - 1, axis.size - 1}.step() : 0;
}

template <Filter::Kind kind>
Array interpolate(Call& call) {
  const bool alignsCorners = call.flag("align_corners");
  return resizeSpace(call, [&](const Array& x, int64_t dim, Axis axis) {
    if (kind == Filter::Kind::Linear && axis.size == axis.given) return x;
    const float step = stepBetween(axis, alignsCorners);
    const auto source = [&](int64_t at) {
      const auto place = static_cast<float>(at);
      return alignsCorners ? step * place : step * (place + 0.5F) - 0.5F;
    };
    return resized(x, dim, axis.size, source, {kind});
  });
}

// As Pillow does it. Aligning the corners changes only the step.
template <Filter::Kind kind>
Array interpolateSmoothly(Call& call) {
  const bool alignsCorners = call.flag("align_corners");
  return resizeSpace(call, [&](const Array& x, int64_t dim, Axis axis) {
    if (axis.size == axis.given) return x;
    const double step = stepBetween(axis, alignsCorners);
    const auto source = [&](int64_t at) { return step * (static_cast<double>(at) + 0.5) - 0.5; };
    return resized(x, dim, axis.size, source,
                   {kind, /*cubicSlope=*/-0.5, std::max(step, 1.0), /*dropsOutside=*/true});
  });
}

// The widths come in pairs, the last dimension's first.
Array padEach(Call& call, const char* argument,
              llvm::function_ref<Array(const Array&, int64_t, int64_t, int64_t)> pad) {
  Array x = call.tensor("self");
  const Dims widths = call.integers(argument);
  if (widths.size() % 2 != 0 || widths.size() > 2 * x.shape.size()) {
    refuse("the pads ", toString(widths), " do not fit the shape ", toString(x.shape));
  }
  for (int64_t at = 0; at < std::ssize(widths); at += 2) {
    x = pad(x, x.rank() - 1 - at / 2, widths[at], widths[at + 1]);
  }
  return x;
}

Array padWithCopies(Call& call, const char* argument, Border border) {
  return padEach(call, argument, [&](const Array& x, int64_t dim, int64_t before, int64_t after) {
    const Array kept = border == Border::Wrap ? cropFirst(x, dim, before, after) : x;
    return padded(kept, dim, before, after, border);
  });
}

Array padWithValue(Call& call) {
  const Array self = call.tensor("self");
  const Array value = call.has("value") ? call.operand("value", self.type) : self.scalar(0);
  return padEach(call, "pad", [&](const Array& x, int64_t dim, int64_t before, int64_t after) {
    return padded(x, dim, before, after, value);
  });
}

Array pad(Call& call) {
  const std::string mode = call.text("mode", "constant");
  if (mode == "constant") return padWithValue(call);
  if (call.real("value", 0) != 0) refuse("takes a value only in the constant mode");
  if (mode == "reflect") return padWithCopies(call, "pad", Border::Reflect);
  if (mode == "replicate") return padWithCopies(call, "pad", Border::Replicate);
  if (mode != "circular") refuse("the mode ", printable(mode), " is not supported");
  return padWithCopies(call, "pad", Border::Wrap);
}

Array reflect(Call& call) { return padWithCopies(call, "padding", Border::Reflect); }

Array replicate(Call& call) { return padWithCopies(call, "padding", Border::Replicate); }

Array wrap(Call& call) { return padWithCopies(call, "pad", Border::Wrap); }

Array sampleGrid(Call& call) {
  const auto choice = [&](const char* name) {
    const int64_t number = call.integer(name);
    if (number < 0 || number > 2) refuse(name, " is ", number, ", not 0, 1 or 2");
    return number;
  };
  return sampled(
      call.tensor("input"), call.tensor("grid"),
      {static_cast<GridSampling::Mode>(choice("interpolation_mode")),
       static_cast<GridSampling::Outside>(choice("padding_mode")), call.flag("align_corners")});
}

Array makeGrid(Call& call) {
  return affineGrid(call.tensor("theta"), call.integers("size"), call.flag("align_corners"));
}

Array shufflePixels(Call& call) {
  return depthToSpace(call.tensor("self"), call.integer("upscale_factor"), Squares::Inner);
}

Array unshufflePixels(Call& call) {
  return spaceToDepth(call.tensor("self"), call.integer("downscale_factor"), Squares::Inner);
}

}  // namespace

Translations resizingOps() {
  using enum Filter::Kind;
  return {{"upsample_nearest1d", nearest},
          {"upsample_nearest2d", nearest},
          {"upsample_nearest3d", nearest},
          {"_upsample_nearest_exact1d", exactlyNearest},
          {"_upsample_nearest_exact2d", exactlyNearest},
          {"_upsample_nearest_exact3d", exactlyNearest},
          {"upsample_linear1d", interpolate<Linear>},
          {"upsample_bilinear2d", interpolate<Linear>},
          {"upsample_trilinear3d", interpolate<Linear>},
          {"upsample_bicubic2d", interpolate<Cubic>},
          {"_upsample_bilinear2d_aa", interpolateSmoothly<Linear>},
          {"_upsample_bicubic2d_aa", interpolateSmoothly<Cubic>},
          {"_upsample_lanczos2d_aa", interpolateSmoothly<Lanczos>},
          {"pad", pad},
          {"constant_pad_nd", padWithValue},
          {"reflection_pad1d", reflect},
          {"reflection_pad2d", reflect},
          {"reflection_pad3d", reflect},
          {"replication_pad1d", replicate},
          {"replication_pad2d", replicate},
          {"replication_pad3d", replicate},
          {"_pad_circular", wrap},
          {"grid_sampler", sampleGrid},
          {"grid_sampler_2d", sampleGrid},
          {"grid_sampler_3d", sampleGrid},
          {"affine_grid_generator", makeGrid},
          {"pixel_shuffle", shufflePixels},
          {"pixel_unshuffle", unshufflePixels}};
}

}  // namespace partita::torch_import
