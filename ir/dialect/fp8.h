#pragma once

// How a graph says that products multiply in FP8. docs/fp8.md has the scheme.

#include "ir/dialect/dialect.h"

namespace partita::ir {

// On a dot or a grouped dot until `cast-to-fp8`: a letter of Fp8Role for each of its two factors.
// On a graph, without a value: it has such products.
constexpr llvm::StringLiteral kFp8Attr = "partita.fp8";
// On an op that works out scales from the largest magnitudes. Its readers do better to repeat it
// than to read it, since the kernel that finds a magnitude can then round with it too.
constexpr llvm::StringLiteral kScaleAttr = "partita.scale";
// On a training step that recomputes. It makes codes again where that saves memory at little cost.
constexpr llvm::StringLiteral kRemakesCodesAttr = "partita.remakes_codes";

enum class Fp8Role : char { Activation = 'a', Weight = 'w', Gradient = 'g' };
using Fp8Roles = std::array<Fp8Role, 2>;

// Gradients get the range, and the others the digits.
constexpr DType fp8TypeFor(Fp8Role role) {
  return role == Fp8Role::Gradient ? DType::F8E5M2 : DType::F8E4M3;
}

inline bool isFp8Product(mlir::Operation* op) { return op->hasAttr(kFp8Attr); }
// Nothing unless the op is marked.
std::optional<Fp8Roles> fp8RolesOf(mlir::Operation* op);
void setFp8Roles(mlir::Operation* op, const Fp8Roles& roles);
// `gradient` multiplies the gradient of `product`'s result by its operand `other`.
void inheritFp8(mlir::Value gradient, mlir::Operation* product, size_t other);

}  // namespace partita::ir
