#pragma once

#include "ir/dialect/dialect.h"

namespace partita::ir {

// On a maximum or a minimum: equal values do not share the gradient. Of two operands the second
// gets it all, as a clamp's bound does, and in a reduction the first element.
constexpr llvm::StringLiteral kUnsharedTiesAttr = "partita.unshared_ties";

// The meaning of an elementwise function. A domain whose implementation is null is not accepted.
struct FunctionMeaning {
  int arity = 1;
  double (*onReals)(double, double) = nullptr;
  int64_t (*onIntegers)(int64_t, int64_t) = nullptr;
  int64_t (*onBooleans)(int64_t, int64_t) = nullptr;
  bool isPredicate = false;
};

// For `select`, whose condition comes first, only the arity applies.
FunctionMeaning meaningOf(Function function);

}  // namespace partita::ir
