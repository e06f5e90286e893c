#include "compiler/import/arrays/array.h"

#include <cmath>

#include "ir/dialect/functions.h"
#include "ir/dialect/types.h"

namespace partita::arrays {
namespace {

bool hasNoElements(const Shape& shape) { return llvm::is_contained(checkedShape(shape), 0); }

// An array like `x` of this shape. `build` runs only if that has elements.
template <class Build>
Array shaped(const Array& x, const Shape& shape, Build build) {
  return hasNoElements(shape) ? Array::empty(*x.builder, x.type, shape) : x.with(build());
}

void expectOneType(const Array& a, const Array& b) {
  if (a.type != b.type && !(isFloat(a.type) && isFloat(b.type))) {
    refuse("mixes ", nameOf(a.type), " and ", nameOf(b.type));
  }
}

Shape withSize(Shape shape, int64_t dim, int64_t size) {
  shape[dim] = size;
  return shape;
}

}  // namespace

Shape checkedShape(Shape shape) {
  // An op has 52 letters for its dimensions, and a reshape takes two sets of them.
  constexpr size_t kMaxRank = 24;
  if (shape.size() > kMaxRank) {
    refuse("a tensor has ", shape.size(), " dimensions; at most ", kMaxRank, " are supported");
  }
  int64_t room = int64_t{1} << 56;
  for (int64_t size : shape) {
    if (size < 0) refuse("the shape ", toString(shape), " has a negative size");
    room /= std::max<int64_t>(size, 1);
  }
  if (room == 0) refuse("the shape ", toString(shape), " is too large");
  return shape;
}

Array Array::of(ir::Builder& builder, DType type, const ir::Tensor& tensor) {
  if (hasNoElements(tensor.shape)) return empty(builder, type, tensor.shape);
  return {&builder, type, tensor.shape, builder.constant(tensor)};
}

Array Array::empty(ir::Builder& builder, DType type, const Shape& shape) {
  return {&builder, type, checkedShape(shape)};
}

mlir::Value Array::held() const {
  if (isEmpty()) refuse("an empty tensor, of shape ", toString(shape), ", is not supported here");
  return value;
}

int64_t checkedDim(int64_t given, int64_t rank) {
  if (given < -rank || given >= rank) refuse("there is no axis ", given, " among ", rank);
  return given < 0 ? given + rank : given;
}

int64_t Array::dim(int64_t given) const { return checkedDim(given, rank()); }

Dims Array::dims(const Dims& given) const {
  Dims all;
  for (int64_t one : given) {
    if (llvm::is_contained(all, dim(one))) refuse("axis ", one, " comes twice");
    all.push_back(dim(one));
  }
  return all;
}

Dims Array::dimsFrom(int64_t first) const {
  Dims all;
  for (int64_t one = first; one < rank(); ++one) all.push_back(one);
  return all;
}

Array Array::with(mlir::Value other, DType otherType) const {
  return {builder, otherType, checkedShape(ir::shapeOf(other)), other};
}

Array Array::scalar(double number) const {
  if (!isFloat(type) && number != std::trunc(number)) {
    refuse("cannot apply ", number, " to ", nameOf(type));
  }
  return with(builder->scalar(number, ir::computeTypeFor(type)));
}

Shape broadcastShapes(const Shape& left, const Shape& right) {
  Shape shape = left.size() > right.size() ? left : right;
  for (auto [size, a, b] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(left), llvm::reverse(right))) {
    if (a != b && a != 1 && b != 1) {
      refuse("the shapes ", toString(left), " and ", toString(right), " do not match");
    }
    size = a == 1 ? b : a;
  }
  return shape;
}

Array integers(ir::Builder& builder, const Shape& shape, const std::vector<int64_t>& values) {
  return Array::of(builder, DType::I64, ir::Tensor::ofIntegers(DType::I64, shape, values));
}

Array positions(ir::Builder& builder, int64_t count, int64_t trailing) {
  const Array line = shaped({&builder, DType::I64}, {count}, [&] { return builder.iota(count); });
  return reshape(line, withSize(Shape(trailing + 1, 1), 0, count));
}

Array apply(Function function, const std::vector<Array>& operands) {
  Array result = operands.back();
  std::vector<mlir::Value> values;
  for (const Array& operand : operands) {
    if (function != Function::Select || !values.empty()) expectOneType(operand, result);
    result.shape = broadcastShapes(operand.shape, result.shape);
    values.push_back(operand.value);
  }
  if (ir::meaningOf(function).isPredicate) result.type = DType::Bool;
  return shaped(result, result.shape,
                [&] { return result.builder->elementwise(function, values); });
}

Array plus(const Array& x, double number) { return number == 0 ? x : x + x.scalar(number); }

Array times(const Array& x, double number) { return number == 1 ? x : x * x.scalar(number); }

Array cast(const Array& x, DType type) {
  if (x.isEmpty()) return Array::empty(*x.builder, type, x.shape);
  mlir::Value value = x.value;
  // Halves are held as f32, but a cast to one asks for its rounding.
  if (isFloat(type) && byteWidth(type) == 2 && type != x.type) value = x.builder->cast(value, type);
  return x.with(x.builder->cast(value, ir::computeTypeFor(type)), type);
}

Array wrapped(const Array& x) {
  if (isFloat(x.type) || x.type == ir::computeTypeFor(x.type)) return x;
  const double count = std::exp2(8 * byteWidth(x.type));
  const double lowest = x.type == DType::I8 || x.type == DType::I16 ? -count / 2 : 0;
  return plus(apply(Function::And, {plus(x, -lowest), x.scalar(count - 1)}), lowest);
}

Array reshape(const Array& x, const Shape& shape) {
  if (elementCount(checkedShape(shape)) != x.size()) {
    refuse("cannot reshape ", toString(x.shape), " to ", toString(shape));
  }
  return shaped(x, shape, [&] { return x.builder->reshape(x.value, shape); });
}

Array unsqueeze(const Array& x, const Dims& dims) {
  const Array result{.shape = Shape(x.rank() + dims.size())};
  Shape shape = x.shape;
  Dims added = result.dims(dims);
  llvm::sort(added);
  for (int64_t dim : added) shape.insert(shape.begin() + dim, 1);
  return reshape(x, shape);
}

Array transpose(const Array& x, const Dims& order) {
  if (order.size() != x.shape.size()) {
    refuse(toString(order), " is no order for the shape ", toString(x.shape));
  }
  Shape shape;
  for (int64_t dim : x.dims(order)) shape.push_back(x.shape[dim]);
  return shaped(x, shape, [&] { return x.builder->transpose(x.value, order); });
}

Array broadcast(const Array& x, const Shape& shape) {
  if (broadcastShapes(x.shape, shape) != shape) {
    refuse("cannot broadcast ", toString(x.shape), " to ", toString(shape));
  }
  return shaped(x, shape, [&] { return x.builder->broadcast(x.value, shape); });
}

Array slice(const Array& x, int64_t dim, int64_t start, int64_t count, int64_t step) {
  return shaped(x, withSize(x.shape, x.dim(dim), count),
                [&] { return x.builder->slice(x.held(), dim, start, count, step); });
}

Array element(const Array& x, int64_t dim, int64_t index) {
  Shape shape = x.shape;
  shape.erase(shape.begin() + x.dim(dim));
  return reshape(slice(x, dim, index, 1), shape);
}

Array concatenate(const std::vector<Array>& parts, int64_t dim) {
  if (parts.empty()) refuse("there is nothing to join");
  const Array& widest = *std::ranges::max_element(parts, {}, &Array::rank);
  dim = widest.dim(dim);
  const Shape rest = withSize(widest.shape, dim, 0);
  Shape shape = rest;
  std::vector<mlir::Value> values;
  for (const Array& part : parts) {
    // PyTorch lets `tensor([])` join tensors of any rank, and starts its caches so.
    if (part.shape == Shape{0}) continue;
    if (part.rank() != widest.rank() || withSize(part.shape, dim, 0) != rest) {
      refuse("cannot join the shapes ", toString(widest.shape), " and ", toString(part.shape),
             " along axis ", dim);
    }
    expectOneType(widest, part);
    shape[dim] += part.shape[dim];
    checkedShape(shape);
    if (!part.isEmpty()) values.push_back(part.value);
  }
  return shaped(widest, shape, [&] { return widest.builder->concatenate(values, dim); });
}

Array take(const Array& table, const Array& indices, int64_t dim) {
  Shape shape = table.shape;
  shape.insert(shape.erase(shape.begin() + table.dim(dim)), indices.shape.begin(),
               indices.shape.end());
  return shaped(table, shape, [&] {
    return table.builder->take(table.held(), indices.value, dim, /*wrap=*/true);
  });
}

Array reduce(Combiner combiner, const Array& x, const Dims& dims) {
  if (dims.empty()) return x;
  if (!x.isEmpty()) return x.with(x.builder->reduce(combiner, x.value, dims));
  Shape shape;
  for (int64_t dim = 0; dim < x.rank(); ++dim) {
    if (!llvm::is_contained(x.dims(dims), dim)) shape.push_back(x.shape[dim]);
  }
  const DType held = ir::computeTypeFor(x.type);
  if (!isFloat(held) && held != x.type) refuse("cannot reduce an empty tensor of ", nameOf(x.type));
  const ir::Tensor identity{held, {}, {ir::identityOf(static_cast<Reduction>(combiner), held)}};
  return broadcast(Array::of(*x.builder, x.type, identity), shape);
}

}  // namespace partita::arrays
