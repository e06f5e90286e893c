#include "compiler/import/onnx/ops/windows.h"

namespace partita::onnx_import {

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

Dims listOf(Call& call, const std::string& name, size_t count, int64_t least) {
  constexpr int64_t kLargest = int64_t{1} << 24;
  const Dims* given = call.find<Dims>(name);
  if (given == nullptr) return Dims(count, least);
  const auto fits = [&](int64_t number) { return number >= least && number <= kLargest; };
  if (given->size() != count || !llvm::all_of(*given, fits)) {
    refuse(name, " is ", toString(*given), ", but must be ", count, " numbers from ", least, " to ",
           kLargest);
  }
  return *given;
}

Slidings readSlidings(Call& call, llvm::ArrayRef<int64_t> sizes, llvm::ArrayRef<int64_t> kernel) {
  const size_t rank = sizes.size();
  if (kernel.size() != rank)
    refuse("the kernel ", toString(kernel.vec()), " has not ", rank, " sizes");
  const Dims strides = listOf(call, "strides", rank, 1);
  const Dims dilations = listOf(call, "dilations", rank, 1);
  const Dims pads = listOf(call, "pads", 2 * rank, 0);
  Slidings slidings;
  for (size_t at = 0; at < rank; ++at) {
    slidings.push_back(
        {sizes[at], kernel[at], strides[at], dilations[at], pads[at], pads[at + rank]});
  }
  return slidings;
}

std::string autoPadOf(Call& call, const Slidings& slidings) {
  std::string mode = call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  const auto isPadded = [](const Sliding& along) { return along.before + along.after > 0; };
  if (mode != "NOTSET" && llvm::any_of(slidings, isPadded)) {
    refuse("has both pads and auto_pad ", mode);
  }
  return mode;
}

Slidings fittedSlidings(Call& call, const Array& x, const Shape& kernel, Sliding::Fit how) {
  Slidings slidings = readSlidings(call, llvm::ArrayRef(x.shape).drop_front(2), kernel);
  const std::string mode = autoPadOf(call, slidings);
  for (Sliding& along : slidings) {
    if (mode.starts_with("SAME")) {
      along.padToSame(/*isOddAfter=*/mode == "SAME_UPPER");
    } else {
      along.fit(how);
    }
  }
  return slidings;
}

}  // namespace partita::onnx_import
