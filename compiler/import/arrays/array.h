#pragma once

// NumPy's operations over the builder, with what models have and a graph lacks: empty tensors, and
// types that a program does not compute in.

#include "base/support/error.h"
#include "ir/builder/builder.h"

namespace partita::arrays {

using ir::Combiner;
using ir::Function;
using Dims = std::vector<int64_t>;

struct Array {
  ir::Builder* builder = nullptr;
  DType type = DType::F32;  // As the model sees it; `value` is of ir::computeTypeFor that.
  Shape shape;
  mlir::Value value;  // Null if there are no elements.
  // Set in place of all the above for a sequence of tensors.
  std::shared_ptr<const std::vector<Array>> items;

  static Array of(ir::Builder& builder, DType type, const ir::Tensor& tensor);
  static Array empty(ir::Builder& builder, DType type, const Shape& shape);

  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const { return elementCount(shape); }
  bool isEmpty() const { return !value; }
  // For ops that have no meaning here without elements: refuses an empty array.
  mlir::Value held() const;
  // Counts a dimension from the front, and refuses one that is out of range.
  int64_t dim(int64_t given) const;
  Dims dims(const Dims& given) const;
  Dims dimsFrom(int64_t first) const;

  // Other arrays of this type, or of the one given.
  Array with(mlir::Value other) const { return with(other, type); }
  Array with(mlir::Value other, DType otherType) const;
  Array scalar(double number) const;
};

// Refuses negative sizes, and shapes whose rank or count of elements is beyond all use.
Shape checkedShape(Shape shape);
int64_t checkedDim(int64_t given, int64_t rank);
Shape broadcastShapes(const Shape& left, const Shape& right);

Array integers(ir::Builder& builder, const Shape& shape, const std::vector<int64_t>& values);
// 0, 1... along a dimension that `trailing` dimensions of size 1 follow.
Array positions(ir::Builder& builder, int64_t count, int64_t trailing = 0);

Array apply(Function function, const std::vector<Array>& operands);
inline Array where(const Array& condition, const Array& then, const Array& otherwise) {
  return apply(Function::Select, {condition, then, otherwise});
}
inline Array operator+(const Array& a, const Array& b) { return apply(Function::Add, {a, b}); }
inline Array operator-(const Array& a, const Array& b) { return apply(Function::Sub, {a, b}); }
inline Array operator*(const Array& a, const Array& b) { return apply(Function::Mul, {a, b}); }
inline Array operator/(const Array& a, const Array& b) { return apply(Function::Div, {a, b}); }
inline Array operator<(const Array& a, const Array& b) { return apply(Function::Less, {a, b}); }
inline Array operator<=(const Array& a, const Array& b) {
  return apply(Function::LessEqual, {a, b});
}
// These two make no op where the number would change nothing.
Array plus(const Array& x, double number);
Array times(const Array& x, double number);

Array cast(const Array& x, DType type);
// Integers that are held in a wider type than their own wrap around here.
Array wrapped(const Array& x);

Array reshape(const Array& x, const Shape& shape);
// `dims` count in the result.
Array unsqueeze(const Array& x, const Dims& dims);
Array transpose(const Array& x, const Dims& order);
Array broadcast(const Array& x, const Shape& shape);
Array slice(const Array& x, int64_t dim, int64_t start, int64_t count, int64_t step = 1);
// x[..., index, ...], without that dimension.
Array element(const Array& x, int64_t dim, int64_t index);
Array concatenate(const std::vector<Array>& parts, int64_t dim);
// numpy.take.
Array take(const Array& table, const Array& indices, int64_t dim);
// The reduced dimensions are dropped.
Array reduce(Combiner combiner, const Array& x, const Dims& dims);

}  // namespace partita::arrays
