#include "ir/interpreter/tensor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/tensors/storage_types.h"

namespace partita::ir {
namespace {

int64_t highest(DType type) {
  return type == DType::Bool ? 1 : type == DType::I32 ? INT32_MAX : INT64_MAX;
}

int64_t lowest(DType type) { return type == DType::Bool ? 0 : -highest(type) - 1; }

}  // namespace

Scalar realAs(DType type, double value) {
  if (isFloat(type)) {
    visitStorageType(type, [&]<class Stored>(Stored) {
      if constexpr (kIsNarrowFloat<Stored> || std::is_same_v<Stored, float>) {
        value = static_cast<float>(Stored(static_cast<float>(value)));
      }
    });
    return {.real = value};
  }
  if (type == DType::Bool) return {.integer = value != 0};
  if (std::isnan(value)) return {.integer = 0};
  if (value >= static_cast<double>(highest(type))) return {.integer = highest(type)};
  if (value <= static_cast<double>(lowest(type))) return {.integer = lowest(type)};
  return {.integer = static_cast<int64_t>(value)};
}

Scalar integerAs(DType type, int64_t value) {
  if (isFloat(type)) return realAs(type, static_cast<double>(value));
  if (type == DType::Bool) return {.integer = value != 0};
  return {.integer = type == DType::I32 ? static_cast<int32_t>(value) : value};
}

Scalar identityOf(Reduction reduction, DType type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (reduction) {
    case Reduction::Max:
      return isFloat(type) ? Scalar{.real = -kInfinity} : Scalar{.integer = lowest(type)};
    case Reduction::Min:
      return isFloat(type) ? Scalar{.real = kInfinity} : Scalar{.integer = highest(type)};
    default:
      return integerAs(type, reduction == Reduction::Product ? 1 : 0);
  }
}

Scalar combine(Reduction reduction, DType type, Scalar left, Scalar right) {
  if (isFloat(type)) {
    if (reduction == Reduction::Sum) return {.real = left.real + right.real};
    if (reduction == Reduction::Product) return {.real = left.real * right.real};
    const bool wins = reduction == Reduction::Max ? left.real > right.real : left.real < right.real;
    return wins || std::isnan(left.real) ? left : right;
  }
  if (reduction == Reduction::Max) return {.integer = std::max(left.integer, right.integer)};
  if (reduction == Reduction::Min) return {.integer = std::min(left.integer, right.integer)};
  const auto a = static_cast<uint64_t>(left.integer);
  const auto b = static_cast<uint64_t>(right.integer);
  return integerAs(type, static_cast<int64_t>(reduction == Reduction::Sum ? a + b : a * b));
}

Tensor Tensor::zeros(DType type, const Shape& shape) {
  return {type, shape, std::vector<Scalar>(elementCount(shape), integerAs(type, 0))};
}

Tensor Tensor::ofReals(DType type, const Shape& shape, const std::vector<double>& values) {
  Tensor tensor = zeros(type, shape);
  for (int64_t at = 0; at < tensor.size(); ++at) tensor.setReal(at, values.at(at));
  return tensor;
}

Tensor Tensor::ofIntegers(DType type, const Shape& shape, const std::vector<int64_t>& values) {
  Tensor tensor = zeros(type, shape);
  for (int64_t at = 0; at < tensor.size(); ++at) tensor.setInteger(at, values.at(at));
  return tensor;
}

double Tensor::real(int64_t at) const {
  return isFloat(type) ? values[at].real : static_cast<double>(values[at].integer);
}

int64_t Tensor::integer(int64_t at) const {
  return (isFloat(type) ? realAs(DType::I64, values[at].real) : values[at]).integer;
}

void Tensor::set(int64_t at, Scalar value) {
  values[at] = isFloat(type) ? realAs(type, value.real) : value;
}

std::vector<double> Tensor::reals() const {
  std::vector<double> all(size());
  for (int64_t at = 0; at < size(); ++at) all[at] = real(at);
  return all;
}

std::vector<int64_t> Tensor::integers() const {
  std::vector<int64_t> all(size());
  for (int64_t at = 0; at < size(); ++at) all[at] = integer(at);
  return all;
}

Tensor Tensor::slice(const Box& box) const {
  Tensor part{type, shapeOf(box), {}};
  for (int64_t at : offsetsOf(box, wholeBox(shape))) part.values.push_back(values[at]);
  return part;
}

std::vector<int64_t> stridedOffsets(const Shape& shape, const Shape& strides, int64_t first) {
  std::vector<int64_t> offsets{first};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    std::vector<int64_t> finer;
    finer.reserve(offsets.size() * shape[dim]);
    for (int64_t offset : offsets) {
      for (int64_t at = 0; at < shape[dim]; ++at) finer.push_back(offset + at * strides[dim]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

std::vector<int64_t> offsetsOf(const Box& part, const Box& within) {
  const Shape strides = rowMajorStrides(shapeOf(within));
  int64_t first = 0;
  for (size_t dim = 0; dim < part.size(); ++dim) {
    first += (part[dim].begin - within[dim].begin) * strides[dim];
  }
  return stridedOffsets(shapeOf(part), strides, first);
}

}  // namespace partita::ir
