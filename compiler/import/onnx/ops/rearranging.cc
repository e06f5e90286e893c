// Ops that move or repeat elements.

#include "compiler/import/arrays/padding.h"
#include "compiler/import/arrays/resizing.h"
#include "compiler/import/onnx/ops/ops.h"

namespace partita::onnx_import {
namespace {

Array reshapeTo(Call& call) {
  const Array x = call.operand(0);
  const Dims given = call.integersOf(1);
  const auto cannot = [&] {
    refuse("cannot reshape ", toString(x.shape), " to ", toString(given));
  };
  const bool allowsZero = call.flag("allowzero");
  Shape shape = given;
  int64_t* open = nullptr;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 0 && !allowsZero) {
      if (dim >= x.shape.size()) cannot();
      shape[dim] = x.shape[dim];
    } else if (shape[dim] < 0) {
      if (shape[dim] != -1 || open != nullptr) cannot();
      open = &shape[dim];
      *open = 1;
    }
  }
  if (open != nullptr) {
    const int64_t rest = elementCount(checkedShape(shape));
    if (rest == 0 || x.size() % rest != 0) cannot();
    *open = x.size() / rest;
  }
  return reshape(x, shape);
}

Array flatten(Call& call) {
  const Array x = call.operand(0);
  const int64_t axis = call.integer("axis", 1);
  const auto cut = x.shape.begin() + (axis == x.rank() ? axis : x.dim(axis));
  return reshape(x, {elementCount({x.shape.begin(), cut}), elementCount({cut, x.shape.end()})});
}

Array squeeze(Call& call) {
  const Array x = call.operand(0);
  const std::optional<Dims> axes = call.integersOf("axes", 1);
  // ONNX's shape inference drops nothing for an empty list, and ONNX Runtime all it can.
  if (axes && axes->empty() && llvm::is_contained(x.shape, 1)) {
    refuse("runtimes differ on an empty list of axes; name the axes, or leave the list out");
  }
  const Dims dims = x.dims(axes.value_or(Dims{}));
  Shape shape;
  for (auto [dim, size] : llvm::enumerate(x.shape)) {
    if (axes ? !llvm::is_contained(dims, dim) : size != 1) {
      shape.push_back(size);
    } else if (size != 1) {
      refuse("axis ", dim, " of the shape ", toString(x.shape), " is not of size 1");
    }
  }
  return reshape(x, shape);
}

Array unsqueezeAt(Call& call) {
  const std::optional<Dims> axes = call.integersOf("axes", 1);
  if (!axes) refuse("the axes are missing");
  return unsqueeze(call.operand(0), *axes);
}

Array permute(Call& call) {
  const Array x = call.operand(0);
  if (const Dims* order = call.find<Dims>("perm")) return transpose(x, *order);
  const Dims order = x.dimsFrom(0);
  return transpose(x, {order.rbegin(), order.rend()});
}

Array expand(Call& call) {
  const Array x = call.operand(0);
  return broadcast(x, broadcastShapes(x.shape, checkedShape(call.integersOf(1))));
}

Array tile(Call& call) {
  const Array x = call.operand(0);
  const Dims repeats = checkedShape(call.integersOf(1));
  if (repeats.size() != x.shape.size()) {
    refuse("the repeats ", toString(repeats), " do not fit the shape ", toString(x.shape));
  }
  // Each repeat is a dimension of its own, before the one that it joins.
  Shape once;
  Shape repeated;
  for (auto [size, count] : llvm::zip(x.shape, repeats)) {
    once.insert(once.end(), {1, size});
    repeated.insert(repeated.end(), {count, size});
  }
  const Array copies = call.main(broadcast(reshape(x, once), repeated));
  Shape shape;
  for (auto [size, count] : llvm::zip(x.shape, repeats)) shape.push_back(size * count);
  return reshape(copies, shape);
}

// Moves squares of pixels between [batch, channels, height, width]'s space and its channels.
template <bool isToSpace>
Array shufflePixels(Call& call) {
  const Array x = call.operand(0);
  const int64_t side = call.required<int64_t>("blocksize");
  const Squares squares =
      call.choice("mode", {"DCR", "CRD"}) == "CRD" ? Squares::Inner : Squares::Outer;
  if (x.rank() != 4) refuse("blocksize ", side, " does not fit the shape ", toString(x.shape));
  return isToSpace ? depthToSpace(x, side, squares) : spaceToDepth(x, side, squares);
}

Array join(Call& call) { return concatenate(call.operands(), call.required<int64_t>("axis")); }

Array sliceAlong(const Array& x, int64_t dim, int64_t start, int64_t end, int64_t step) {
  if (step == 0) refuse("a step is 0");
  const int64_t size = x.shape[dim];
  if (size == 0) return x;
  const int64_t back = step < 0 ? 1 : 0;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, size - back);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, -back, size - back);
  const bool isEmpty = step > 0 ? end <= start : end >= start;
  return slice(x, dim, start, isEmpty ? 0 : (end - start + (step > 0 ? -1 : 1)) / step + 1, step);
}

Array sliceOut(Call& call) {
  Array x = call.operand(0);
  const Dims starts = call.opset() < 10 ? call.required<Dims>("starts") : call.integersOf(1);
  const Dims ends = call.opset() < 10 ? call.required<Dims>("ends") : call.integersOf(2);
  const Dims steps = call.has(4) ? call.integersOf(4) : Dims(starts.size(), 1);
  const Dims dims = x.dims(call.integersOf("axes", 3).value_or(Array{.shape = starts}.dimsFrom(0)));
  if (!llvm::all_equal({starts.size(), ends.size(), steps.size(), dims.size()})) {
    refuse("the starts ", toString(starts), ", ends ", toString(ends), ", axes ", toString(dims),
           " and steps ", toString(steps), " differ in number");
  }
  for (auto [dim, start, end, step] : llvm::zip(dims, starts, ends, steps)) {
    x = sliceAlong(x, dim, start, end, step);
  }
  return x;
}

Array pad(Call& call) {
  Array x = call.operand(0);
  const Dims pads = call.opset() < 11 ? call.required<Dims>("pads") : call.integersOf(1);
  const bool hasValue = call.has(2) && !call.operand(2).isEmpty();
  const Array value = hasValue ? reshape(call.operand(2), {})
                               : x.scalar(call.opset() < 11 ? call.real("value", 0) : 0);
  const Dims dims = call.has(3) ? x.dims(call.integersOf(3)) : x.dimsFrom(0);
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Border border = mode == "reflect" ? Border::Reflect
                        : mode == "edge"  ? Border::Replicate
                                          : Border::Wrap;
  if (pads.size() != 2 * dims.size()) {
    refuse("the pads ", toString(pads), " do not fit the shape ", toString(x.shape));
  }
  for (auto [index, dim] : llvm::enumerate(dims)) {
    int64_t before = pads[index];
    int64_t after = pads[index + dims.size()];
    x = cropFirst(x, dim, before, after);
    x = mode == "constant" ? padded(x, dim, before, after, value)
                           : padded(x, dim, before, after, border);
  }
  return x;
}

}  // namespace

Translations rearrangingOps() {
  return {{"Reshape", reshapeTo},
          {"Flatten", flatten},
          {"Squeeze", squeeze},
          {"Unsqueeze", unsqueezeAt},
          {"Transpose", permute},
          {"Expand", expand},
          {"Tile", tile},
          {"Concat", join},
          {"Slice", sliceOut},
          {"Pad", pad},
          {"DepthToSpace", shufflePixels<true>},
          {"SpaceToDepth", shufflePixels<false>}};
}

}  // namespace partita::onnx_import
