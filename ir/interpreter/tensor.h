#pragma once

#include <cstdint>
#include <vector>

#include "base/layout/dtype.h"
#include "base/layout/shape.h"

namespace partita::ir {

// Floats are held as `real`; integers and booleans as `integer`.
union Scalar {
  int64_t integer;
  double real;
};

// The nearest value of `type`: floats round, a float made an integer truncates and saturates, and
// an integer made narrower wraps.
Scalar realAs(DType type, double value);
Scalar integerAs(DType type, int64_t value);

Scalar identityOf(Reduction reduction, DType type);
// Floats combine in double precision; the caller rounds.
Scalar combine(Reduction reduction, DType type, Scalar left, Scalar right);

// The interpreter's row-major tensor: simple rather than small.
struct Tensor {
  DType type = DType::F32;
  Shape shape;
  std::vector<Scalar> values;

  static Tensor zeros(DType type, const Shape& shape);
  static Tensor ofReals(DType type, const Shape& shape, const std::vector<double>& values);
  static Tensor ofIntegers(DType type, const Shape& shape, const std::vector<int64_t>& values);

  int64_t size() const { return static_cast<int64_t>(values.size()); }
  double real(int64_t at) const;
  int64_t integer(int64_t at) const;
  void setReal(int64_t at, double value) { values[at] = realAs(type, value); }
  void setInteger(int64_t at, int64_t value) { values[at] = integerAs(type, value); }
  // Rounds what `combine` gave.
  void set(int64_t at, Scalar value);

  std::vector<double> reals() const;
  std::vector<int64_t> integers() const;
  Tensor slice(const Box& box) const;
};

// first + the sum of index * stride for every index of `shape`, in row-major order.
std::vector<int64_t> stridedOffsets(const Shape& shape, const Shape& strides, int64_t first = 0);

// The offsets of `part`'s elements in a dense tensor that holds `within`.
std::vector<int64_t> offsetsOf(const Box& part, const Box& within);

}  // namespace partita::ir
