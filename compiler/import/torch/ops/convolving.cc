// Convolutions, and their windows as columns.

#include "compiler/import/arrays/convolution.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

Slidings slidingsOf(Call& call, const Convolution& of, bool hasNamedPadding) {
  const size_t axes = of.axes();
  const Dims strides = call.integers("stride", axes, 1);
  const Dims dilations = call.integers("dilation", axes, 1);
  const Dims extras = call.integers("output_padding", axes, 0);
  const Dims pads = hasNamedPadding ? Dims(axes) : call.integers("padding", axes, 0);
  const std::string name = hasNamedPadding ? call.text("padding", "valid") : "valid";
  if (name != "valid" && name != "same") refuse("the padding is neither valid nor same");
  Slidings slidings;
  for (size_t axis = 0; axis < axes; ++axis) {
    Sliding& along = slidings.emplace_back(of.slidingAlong(axis));
    along.stride = strides[axis];
    along.dilation = dilations[axis];
    along.before = along.after = pads[axis];
    if (of.isTransposed) {
      along.findSize(extras[axis]);
    } else if (name == "same") {
      along.padToSame(/*isOddAfter=*/true);
    } else {
      along.fit(Sliding::Fit::Convolution);
    }
  }
  return slidings;
}

Array convolve(Call& call, bool isTransposed, bool hasNamedPadding) {
  const Array x = call.tensor("input"), weight = call.tensor("weight");
  const bool hasBatch = x.rank() != weight.rank() - 1;
  const Convolution of(hasBatch ? x : unsqueeze(x, {0}), weight, call.integer("groups", 1),
                       isTransposed);
  const Outcome made = of.build(slidingsOf(call, of, hasNamedPadding), call.optionalTensor("bias"));
  call.main(made.main);
  return hasBatch ? made.result : reshape(made.result, call.shape());
}

Array convolution(Call& call) {
  call.ignore({"benchmark", "deterministic", "cudnn_enabled", "allow_tf32"});
  return convolve(call, call.flag("transposed", false), call.overload() == "padding");
}

Array transposedConvolution(Call& call) { return convolve(call, true, false); }

Array convolutionByMode(Call& call) { return convolve(call, false, true); }

// The input is [time, batch, channels], and the weight [kernel, channels, results].
Array timeFirstConvolution(Call& call) {
  const Convolution of(transpose(call.tensor("self"), {1, 2, 0}),
                       transpose(call.tensor("weight"), {2, 1, 0}), 1, false);
  Sliding along = of.slidingAlong(0);
  along.before = along.after = call.integer("pad", 0);
  along.fit(Sliding::Fit::Convolution);
  const Outcome made = of.build({along}, call.tensor("bias"));
  call.main(made.main);
  return transpose(made.result, {2, 0, 1});
}

Slidings columnSlidings(Call& call, llvm::ArrayRef<int64_t> sizes) {
  Slidings slidings;
  for (auto [size, kernel, stride, dilation, pad] :
       llvm::zip(sizes, call.integers("kernel_size", 2), call.integers("stride", 2),
                 call.integers("dilation", 2), call.integers("padding", 2))) {
    slidings.push_back({size, kernel, stride, dilation, pad, pad});
    slidings.back().fit(Sliding::Fit::Convolution);
  }
  return slidings;
}

Array unfoldImage(Call& call) {
  const Array x = call.tensor("self");
  return imageToColumns(x, columnSlidings(call, llvm::ArrayRef(x.shape).take_back(2)));
}

Array foldImage(Call& call) {
  return columnsToImage(call.tensor("self"), columnSlidings(call, call.integers("output_size", 2)));
}

}  // namespace

Translations convolvingOps() {
  return {{"conv1d", convolution},
          {"conv2d", convolution},
          {"conv3d", convolution},
          {"convolution", convolution},
          {"_convolution", convolution},
          {"_convolution_mode", convolutionByMode},
          {"conv_transpose1d", transposedConvolution},
          {"conv_transpose2d", transposedConvolution},
          {"conv_transpose3d", transposedConvolution},
          {"conv_tbc", timeFirstConvolution},
          {"im2col", unfoldImage},
          {"col2im", foldImage}};
}

}  // namespace partita::torch_import
