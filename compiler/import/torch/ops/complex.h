#pragma once

// An op on complex numbers has each such argument as two, and each such result as two in a row.

#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

// After the name of an argument or a tensor, for its imaginary part.
constexpr const char* kImaginary = ".imag";

struct Complex {
  Array real;
  std::optional<Array> imaginary;  // Nothing for zero.

  Array imaginaryOrZero() const { return imaginary ? *imaginary : real.scalar(0); }
};

Complex complexOperand(Call& call, const std::string& name);
// Gives the imaginary part, and returns the real one.
Array complexResult(Call& call, const Complex& z);
// By any product of real numbers.
Complex multiplied(const Complex& a, const Complex& b,
                   llvm::function_ref<Array(const Array&, const Array&)> product);

Translations complexOps();
Translations fourierOps();

}  // namespace partita::torch_import
