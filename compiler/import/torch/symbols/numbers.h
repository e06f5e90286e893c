#pragma once

// Python's arithmetic, with which a program works out sizes.

#include <string_view>
#include <variant>

#include "llvm/ADT/ArrayRef.h"

namespace partita::torch_import {

using Number = std::variant<bool, int64_t, double>;

double realOf(const Number& number);
// Refuses a float that is not whole.
int64_t integerOf(const Number& number);
inline bool isTrue(const Number& number) { return realOf(number) != 0; }

// `function` is Python's name, such as "floordiv" or "sym_max", or SymPy's, such as "FloorDiv".
bool isArithmetic(std::string_view function);
Number calculate(std::string_view function, llvm::ArrayRef<Number> operands);

}  // namespace partita::torch_import
