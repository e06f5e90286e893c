// Elementwise ops on complex numbers.

#include "compiler/import/torch/ops/complex.h"

#include "compiler/import/arrays/elementwise.h"

namespace partita::torch_import {
namespace {

Complex operator*(const Complex& a, const Complex& b) {
  return multiplied(a, b, [](const Array& x, const Array& y) { return x * y; });
}

Complex conjugate(const Complex& z) { return {z.real, -z.imaginaryOrZero()}; }

Complex fromPolar(const Array& length, const Array& angle) {
  return {length * apply(Function::Cos, {angle}), length * apply(Function::Sin, {angle})};
}

template <int sign>
Array sum(Call& call) {
  const Complex a = complexOperand(call, "self"), b = complexOperand(call, "other");
  const double factor = sign * call.real("alpha", 1);
  return complexResult(
      call, {a.real + b.real * factor, a.imaginaryOrZero() + b.imaginaryOrZero() * factor});
}

Array product(Call& call) {
  return complexResult(call, complexOperand(call, "self") * complexOperand(call, "other"));
}

// Both parts over the larger one, so that their squares neither overflow nor vanish.
struct Scaled {
  Complex z;
  Array scale, isZero, square;
};

Scaled scaled(const Complex& z) {
  const Array largest =
      withoutGradient(apply(Function::Max, {absolute(z.real), absolute(z.imaginaryOrZero())}));
  const Array isZero = equal(largest, 0), scale = replaced(largest, isZero, 1);
  const Array real = z.real / scale, imaginary = z.imaginaryOrZero() / scale;
  return {{real, imaginary}, scale, isZero, real * real + imaginary * imaginary};
}

Array quotient(Call& call) {
  Complex top = complexOperand(call, "self");
  const Complex divisor = complexOperand(call, "other");
  Array bottom = divisor.real;
  if (divisor.imaginary) {
    const Scaled unit = scaled(divisor);
    top = top * conjugate(unit.z);
    bottom = unit.square * unit.scale;
  }
  return complexResult(call, {top.real / bottom, top.imaginaryOrZero() / bottom});
}

// At 0 these two have no gradient.
Array magnitude(Call& call) {
  const Scaled unit = scaled(complexOperand(call, "self"));
  const Array length = apply(Function::Sqrt, {replaced(unit.square, unit.isZero, 1)});
  return replaced(length * unit.scale, unit.isZero, 0);
}

Array angle(Call& call) {
  const Complex z = complexOperand(call, "self");
  const Array imaginary = z.imaginaryOrZero(), isZero = equal(z.real, 0) & equal(imaginary, 0);
  const auto angleOf = [](const Array& y, const Array& x) {
    return apply(Function::Atan2, {y, x});
  };
  return where(isZero, angleOf(withoutGradient(imaginary), withoutGradient(z.real)),
               angleOf(imaginary, replaced(z.real, isZero, 1)));
}

Array exponential(Call& call) {
  const Complex z = complexOperand(call, "self");
  return complexResult(call, fromPolar(apply(Function::Exp, {z.real}), z.imaginaryOrZero()));
}

Array conjugated(Call& call) {
  return complexResult(call, conjugate(complexOperand(call, "self")));
}

Array polar(Call& call) {
  return complexResult(call, fromPolar(call.tensor("abs"), call.tensor("angle")));
}

Array fromParts(Call& call) {
  return complexResult(call, {call.tensor("real"), call.tensor("imag")});
}

Array asPairs(Call& call) {
  const Complex z = complexOperand(call, "self");
  return concatenate({unsqueeze(z.real, {-1}), unsqueeze(z.imaginaryOrZero(), {-1})}, -1);
}

}  // namespace

Complex complexOperand(Call& call, const std::string& name) {
  Complex z{call.operand(name, call.type())};
  if (call.has(name + kImaginary)) z.imaginary = call.operand(name + kImaginary, call.type());
  return z;
}

Array complexResult(Call& call, const Complex& z) {
  call.give(1, broadcast(z.imaginaryOrZero(), call.shape()));
  return broadcast(z.real, call.shape());
}

Complex multiplied(const Complex& a, const Complex& b,
                   llvm::function_ref<Array(const Array&, const Array&)> product) {
  Complex z{product(a.real, b.real)};
  if (a.imaginary) z.imaginary = product(*a.imaginary, b.real);
  if (!b.imaginary) return z;
  const Array crossed = product(a.real, *b.imaginary);
  if (!a.imaginary) return {z.real, crossed};
  return {z.real - product(*a.imaginary, *b.imaginary), *z.imaginary + crossed};
}

Translations complexOps() {
  return {{"add", sum<1>},      {"sub", sum<-1>},       {"mul", product},
          {"div", quotient},    {"abs", magnitude},     {"angle", angle},
          {"exp", exponential}, {"conj", conjugated},   {"_conj", conjugated},
          {"polar", polar},     {"complex", fromParts}, {"view_as_real", asPairs}};
}

}  // namespace partita::torch_import
