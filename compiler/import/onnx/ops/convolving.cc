#include "compiler/import/arrays/convolution.h"
#include "compiler/import/arrays/padding.h"
#include "compiler/import/onnx/ops/ops.h"
#include "compiler/import/onnx/ops/windows.h"

namespace partita::onnx_import {
namespace {

Shape kernelOf(Call& call, const Convolution& of) {
  const Shape kernel(of.weight.shape.begin() + 2, of.weight.shape.end());
  if (const Dims* given = call.find<Dims>("kernel_shape"); given != nullptr && *given != kernel) {
    refuse("kernel_shape is ", toString(*given), ", but the weight is ", toString(of.weight.shape));
  }
  return kernel;
}

std::optional<Array> biasOf(Call& call) {
  return call.has(2) ? std::optional(call.operand(2)) : std::nullopt;
}

Array convolved(Call& call, const Convolution& of, const Slidings& slidings,
                const std::optional<Array>& bias) {
  const Outcome made = of.build(slidings, bias);
  call.main(made.main);
  return made.result;
}

Array convolved(Call& call, const Array& x, const Array& weight, const std::optional<Array>& bias) {
  const Convolution of(x, weight, call.integer("group", 1), /*isTransposed=*/false);
  return convolved(call, of, fittedSlidings(call, x, kernelOf(call, of), Sliding::Fit::Convolution),
                   bias);
}

Array convolution(Call& call) {
  return convolved(call, imageOf(call), call.operand(1), biasOf(call));
}

Array integerConvolution(Call& call) {
  Array x = cast(imageOf(call), DType::I32), weight = cast(call.operand(1), DType::I32);
  if (call.has(2)) x = x - reshape(cast(call.operand(2), DType::I32), {});
  if (call.has(3)) {
    // There may be one for each filter.
    const Array zeros = cast(call.operand(3), DType::I32);
    Shape shape(x.rank(), 1);
    shape[0] = zeros.size();
    weight = weight - broadcast(reshape(zeros, shape), weight.shape);
  }
  return convolved(call, x, weight, std::nullopt);
}

Array transposedConvolution(Call& call) {
  const Convolution of(imageOf(call), call.operand(1), call.integer("group", 1), true);
  const Shape counts(of.x.shape.begin() + 2, of.x.shape.end());
  Slidings slidings = readSlidings(call, counts, kernelOf(call, of));
  const std::string mode = autoPadOf(call, slidings);
  const Dims extras = listOf(call, "output_padding", of.axes(), 0);
  const bool hasSizes = call.find<Dims>("output_shape") != nullptr;
  const Dims sizes = listOf(call, "output_shape", of.axes(), 1);
  for (auto [along, count, extra, given] : llvm::zip(slidings, counts, extras, sizes)) {
    const bool findsPads = hasSizes || mode.starts_with("SAME");
    along.count = count;
    if (findsPads) along.before = along.after = 0;
    along.findSize(extra);
    if (!findsPads) continue;
    // As in ONNX Runtime, a result that is larger than the windows reach grows at its end.
    const int64_t size = hasSizes ? given : count * along.stride;
    const int64_t total = std::max<int64_t>(along.size - size, 0);
    along.before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    along.after = total - along.before;
    along.size = size;
  }
  return convolved(call, of, slidings, biasOf(call));
}

// Along [batch, channels, time]. The state is the input's last steps, for the next call.
Array causalConvolution(Call& call) {
  const Array x = imageOf(call), weight = call.operand(1);
  if (x.rank() != 3) refuse("the shape ", toString(x.shape), " is not a batch, channels and time");
  Sliding along = Convolution(x, weight, x.shape[1], false).slidingAlong(0);
  along.dilation = call.integer("dilation", 1);
  along.check();
  const int64_t history = along.span() - 1;
  const Array whole =
      call.has(3) ? concatenate({call.operand(3), x}, 2) : padded(x, 2, history, 0, x.scalar(0));
  if (whole.shape[2] != history + x.shape[2]) refuse("the state is not ", history, " steps long");
  call.give(1, slice(whole, 2, x.shape[2], history));
  along.size = whole.shape[2];
  along.fit(Sliding::Fit::Convolution);
  const Array y = convolved(call, {whole, weight, x.shape[1], false}, {along}, biasOf(call));
  return call.choice("activation", {"none", "silu", "swish"}) == "none"
             ? y
             : apply(Function::Silu, {y});
}

Array foldColumns(Call& call) {
  Slidings slidings = readSlidings(call, call.integersOf(1), call.integersOf(2));
  for (Sliding& along : slidings) along.fit(Sliding::Fit::Convolution);
  return columnsToImage(call.operand(0), slidings);
}

}  // namespace

Translations convolvingOps() {
  return {{"Conv", convolution},
          {"ConvInteger", integerConvolution},
          {"ConvTranspose", transposedConvolution},
          {"CausalConvWithState", causalConvolution},
          {"Col2Im", foldColumns}};
}

}  // namespace partita::onnx_import
