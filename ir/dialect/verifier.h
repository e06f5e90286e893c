#pragma once

#include <string>

#include "ir/dialect/dialect.h"

namespace partita::ir {

// Each says what is wrong, with the offending values, or returns an empty string.

std::string findFactorOpFault(mlir::Operation* op);
std::string findValueFault(mlir::Value value);
// The mesh is usable, and the layout names each of its axes at most once.
std::string findAxesFault(const Mesh& mesh, const Layout& layout);

// Parts of ops' own checks.
std::string expectOperands(mlir::Operation* op, size_t least, size_t most);
std::string expectFloats(mlir::Operation* op, mlir::ValueRange operands);
// The operands and the result are all floats, or all of one other type.
std::string expectOneType(mlir::Operation* op, mlir::ValueRange operands);
// None of these factors is larger than 1.
std::string expectNone(const FactorRule& rule, const Factors& factors, llvm::StringRef where);
// The result has just the operands' factors.
std::string expectShapeKept(const FactorRule& rule);
std::string firstFault(std::initializer_list<std::string> faults);

mlir::LogicalResult report(mlir::Operation* op, const std::string& fault);

}  // namespace partita::ir
