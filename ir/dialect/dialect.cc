#include "ir/dialect/dialect.h"

#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"

// clang-format off
#include "ir/dialect/dialect.cc.inc"
#include "ir/dialect/enums.cc.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/dialect/attributes.cc.inc"
#include "ir/dialect/interfaces.cc.inc"
#define GET_OP_CLASSES
#include "ir/dialect/ops.cc.inc"
// clang-format on

namespace partita::ir {

void PartitaDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/dialect/ops.cc.inc"  // NOLINT(readability-duplicate-include)
      >();
  addAttributes<LayoutAttr>();
}

std::unique_ptr<mlir::MLIRContext> createContext() {
  auto context = std::make_unique<mlir::MLIRContext>(mlir::MLIRContext::Threading::DISABLED);
  context->loadDialect<PartitaDialect, mlir::func::FuncDialect>();
  context->printOpOnDiagnostic(false);
  return context;
}

mlir::OwningOpRef<mlir::ModuleOp> createGraph(mlir::MLIRContext& context) {
  mlir::OpBuilder builder(&context);
  const mlir::Location nowhere = builder.getUnknownLoc();
  mlir::OwningOpRef<mlir::ModuleOp> graph = mlir::ModuleOp::create(nowhere);
  builder.setInsertionPointToEnd(graph->getBody());
  auto step = mlir::func::FuncOp::create(builder, nowhere, "step", builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(step.addEntryBlock());
  mlir::func::ReturnOp::create(builder, nowhere);
  return graph;
}

bool isGraph(mlir::ModuleOp module) {
  if (!llvm::hasSingleElement(*module.getBody())) return false;
  auto step = llvm::dyn_cast<mlir::func::FuncOp>(module.getBody()->front());
  return step && step.getBody().hasOneBlock() && step.getNumArguments() == 0 &&
         step.getNumResults() == 0 &&
         llvm::all_of(step.front().without_terminator(), [](mlir::Operation& op) {
           return llvm::isa_and_nonnull<PartitaDialect>(op.getDialect());
         });
}

mlir::Block& bodyOf(mlir::ModuleOp graph) {
  return llvm::cast<mlir::func::FuncOp>(graph.getBody()->front()).front();
}

}  // namespace partita::ir
