#include "passes/pipeline/handover.h"

#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"

namespace partita::passes {
namespace {

template <class Op, class Operands>
mlir::Value append(mlir::ModuleOp graph, mlir::Value like, const Operands& operands,
                   const Layout& layout) {
  mlir::OpBuilder builder(ir::bodyOf(graph).getTerminator());
  auto op = Op::create(builder, builder.getUnknownLoc(), like.getType(), operands);
  ir::setName(op, ir::nameOf(like.getDefiningOp()));
  ir::setHeldLayout(op, layout);
  return op;
}

}  // namespace

mlir::Value send(mlir::ModuleOp graph, mlir::Value value, const Layout& layout) {
  return append<ir::SendOp>(graph, value, value, layout);
}

mlir::Value receive(mlir::ModuleOp graph, mlir::Value sent) {
  return append<ir::ReceiveOp>(graph, sent, sent, *ir::heldLayoutOf(sent.getDefiningOp()));
}

Finishes::Finishes(mlir::ModuleOp graph)
    : graph_(graph), stages_(ir::hasPieces(graph) ? ir::pipelineOf(graph).stages : 1) {}

void Finishes::enter(int64_t stage) {
  if (stages_ == 1 || std::exchange(current_, stage) == stage) return;
  ir::startPiece(graph_, {ir::Piece::Kind::Finish, stage});
}

ByStage Finishes::sum(const ByStage& parts, const Layout& layout, const std::string& name) {
  if (parts.size() == 1) return parts;
  llvm::SmallVector<mlir::Value> sent;
  for (const auto& [stage, part] : parts) {
    enter(stage);
    sent.push_back(send(graph_, part, layout));
    ir::setName(sent.back().getDefiningOp(), name);
  }
  ByStage sums;
  for (const int64_t stage : llvm::make_first_range(parts)) {
    enter(stage);
    sums[stage] = append<ir::SumStagesOp>(graph_, sent.front(), mlir::ValueRange(sent), layout);
  }
  return sums;
}

}  // namespace partita::passes
