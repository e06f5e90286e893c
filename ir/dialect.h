#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "base/reshard_step.h"
#include "ir/evaluation.h"
#include "ir/factor_rule.h"
#include "ir/tensor.h"

namespace partita::ir {

class GradientBuilder;
class TermBuilder;

// A value with a factor for each dimension.
struct Term {
  mlir::Value value;
  Factors factors;
};

mlir::LogicalResult verifyFactorOp(mlir::Operation* op);
mlir::LogicalResult verifyCollectiveOp(mlir::Operation* op);

}  // namespace partita::ir

// clang-format off
#include "ir/dialect.h.inc"
#include "ir/enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/attributes.h.inc"
#include "ir/interfaces.h.inc"
#define GET_OP_CLASSES
#include "ir/ops.h.inc"
// clang-format on

namespace partita::ir {

// A single-threaded context with the dialects that a graph uses.
std::unique_ptr<mlir::MLIRContext> createContext();

// A graph is a module whose one function, `step`, has one block.
mlir::OwningOpRef<mlir::ModuleOp> createGraph(mlir::MLIRContext& context);
bool isGraph(mlir::ModuleOp module);
mlir::Block& bodyOf(mlir::ModuleOp graph);

}  // namespace partita::ir
