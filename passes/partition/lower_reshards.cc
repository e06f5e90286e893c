// Each reshard becomes the planner's steps. Reshards of one value share the steps they start with.

#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/types.h"
#include "passes/partition/passes.h"
#include "strategy/plan/reshard_planner.h"

namespace partita::passes {
namespace {

llvm::StringRef opNameOf(ReshardKind kind) {
  switch (kind) {
    case ReshardKind::Slice:
      return ir::LocalSliceOp::getOperationName();
    case ReshardKind::AllReduce:
      return ir::AllReduceOp::getOperationName();
    case ReshardKind::AllGather:
      return ir::AllGatherOp::getOperationName();
    case ReshardKind::ReduceScatter:
      return ir::ReduceScatterOp::getOperationName();
    case ReshardKind::AllToAll:
      return ir::AllToAllOp::getOperationName();
    case ReshardKind::Permute:
      return ir::PermuteOp::getOperationName();
    default:
      llvm_unreachable("the planner's steps stay within a stage");
  }
}

mlir::Value createStep(ir::ReshardOp reshard, ReshardKind kind, mlir::Value from, mlir::Type to) {
  mlir::OpBuilder builder(reshard);
  mlir::OperationState state(reshard.getLoc(), opNameOf(kind), from, to);
  mlir::Operation* step = builder.create(state);
  ir::inheritOrigin(step, reshard);
  return step->getResult(0);
}

}  // namespace

void lowerReshards(mlir::ModuleOp graph) {
  const Mesh mesh = ir::meshOf(graph);
  const llvm::DenseMap<mlir::Operation*, ir::Piece> pieces = ir::findPieces(graph);
  std::map<ir::Piece, llvm::DenseMap<std::pair<mlir::Value, mlir::Type>, mlir::Value>> steps;
  for (auto reshard : llvm::make_early_inc_range(ir::bodyOf(graph).getOps<ir::ReshardOp>())) {
    mlir::Value value = reshard.getInput();
    for (const ReshardMove& move : planReshard(mesh, ir::layoutOf(value), ir::layoutOf(reshard))) {
      const mlir::Type type = ir::partitionedType(graph.getContext(), ir::dtypeOf(value),
                                                  ir::shapeOf(value), mesh, move.result);
      mlir::Value& step = steps[pieces.lookup(reshard).scope()][{value, type}];
      if (!step) step = createStep(reshard, move.kind, value, type);
      value = step;
    }
    reshard.getResult().replaceAllUsesWith(value);
    reshard.erase();
  }
}

}  // namespace partita::passes
