#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "base/layout/reshard_step.h"
#include "base/program/weight_kinds.h"
#include "base/support/enum_values.h"
#include "ir/dialect/factor_rule.h"
#include "ir/interpreter/evaluation.h"
#include "ir/interpreter/tensor.h"

namespace partita::ir {

class GradientBuilder;
class TermBuilder;

// A value with a factor for each dimension.
struct Term {
  mlir::Value value;
  Factors factors;
};

// A result after an op's first.
struct SideResult {
  DType type = DType::F32;
  Factors factors;
};

enum class KernelKind {
  View,       // Its readers index its operand.
  Pointwise,  // These three are generated, and may share a kernel.
  Rowwise,
  Lookup,
  Product,  // A matrix library's.
  Own,      // One of the runtime's.
};

template <class Enum>
bool namesOneOf(mlir::Attribute attribute) {
  const auto name = llvm::dyn_cast<mlir::StringAttr>(attribute);
  return name && valueNamed<Enum>(name.getValue());
}

mlir::LogicalResult verifyFactorOp(mlir::Operation* op);
mlir::LogicalResult verifyCollectiveOp(mlir::Operation* op);

}  // namespace partita::ir

// clang-format off
#include "ir/dialect/dialect.h.inc"
#include "ir/dialect/enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/dialect/attributes.h.inc"
#include "ir/dialect/interfaces.h.inc"
#define GET_OP_CLASSES
#include "ir/dialect/ops.h.inc"
// clang-format on

namespace partita::ir {

// A single-threaded context with the dialects that a graph uses.
std::unique_ptr<mlir::MLIRContext> createContext();

// A graph is a module whose one function, `step`, has one block.
mlir::OwningOpRef<mlir::ModuleOp> createGraph(mlir::MLIRContext& context);
bool isGraph(mlir::ModuleOp module);
mlir::Block& bodyOf(mlir::ModuleOp graph);

}  // namespace partita::ir
