#include "passes/pass_kinds.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/types.h"
#include "ir/dialect/verifier.h"

namespace partita::passes {
namespace {

bool isPlanned(mlir::Operation& op) {
  return op.getDiscardableAttr(ir::kStrategyAttr) || op.getDiscardableAttr(ir::kHeldAttr) ||
         llvm::isa<ir::ReshardOp, ir::CollectiveOp>(op) ||
         llvm::any_of(op.getResults(), ir::isPartitioned);
}

std::string findHeldFault(mlir::Operation* op, mlir::Value value, const Mesh& mesh) {
  const std::optional<Layout> held = ir::heldLayoutOf(op);
  if (!held) return "";
  if (held->dims.size() != ir::rankOf(value)) {
    return concat("is held in a layout of ", held->dims.size(), " dimensions, but has the shape ",
                  toString(ir::shapeOf(value)));
  }
  if (!held->partial.empty()) return "cannot be held as a partial value";
  return ir::findAxesFault(mesh, *held);
}

std::string findPlanFault(mlir::Operation* op, const Mesh& mesh) {
  if (op->getNumResults() == 0 && !llvm::isa<ir::OutputOp>(op)) return "";
  const mlir::Value value = llvm::isa<ir::OutputOp>(op) ? op->getOperand(0) : op->getResult(0);
  if (ir::isPartitioned(value)) return "is already partitioned";
  for (const llvm::StringRef name : {ir::kStrategyAttr, ir::kHeldAttr}) {
    if (op->hasAttr(name) && !op->hasAttrOfType<ir::LayoutAttr>(name)) {
      return concat(name.str(), " must be a #partita.layout");
    }
  }
  return ir::firstFault({llvm::isa<ir::FactorOp>(op) ? ir::findFactorOpFault(op) : "",
                         findHeldFault(op, value, mesh)});
}

}  // namespace

void BeforePlanningPass::checkInput(mlir::ModuleOp graph) const {
  GuardedPass::checkInput(graph);
  if (llvm::any_of(ir::bodyOf(graph), isPlanned)) {
    refuse("the graph has been planned already; give it as it was before planning");
  }
}

void AfterPlanningPass::checkInput(mlir::ModuleOp graph) const {
  GuardedPass::checkInput(graph);
  if (graph->hasAttr(ir::kMeshAttr) &&
      !graph->hasAttrOfType<mlir::DenseI64ArrayAttr>(ir::kMeshAttr)) {
    refuse(ir::kMeshAttr.str(), " must be an array<i64>");
  }
  if (const std::string fault = ir::findPipelineFault(graph); !fault.empty()) refuse(fault);
  const Mesh mesh = ir::meshOf(graph);
  if (const std::string fault = ir::findAxesFault(mesh, {}); !fault.empty()) refuse(fault);
  for (mlir::Operation& op : ir::bodyOf(graph).without_terminator()) {
    const std::string fault = findPlanFault(&op, mesh);
    if (fault.empty()) continue;
    const std::string name = ir::nameOf(&op);
    refuse(name.empty() ? ir::kindOf(&op) : name, ": ", fault);
  }
}

}  // namespace partita::passes
