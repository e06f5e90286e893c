#pragma once

#include "llvm/ADT/MapVector.h"

#include "backend/step/dialect.h"

namespace partita::backend::step {

// Adds ops to a step, on a walk through a local graph's order.
class StepBuilder {
 public:
  // Makes the stages and their pieces, all empty.
  StepBuilder(mlir::MLIRContext* context, const LocalGraph& graph, bool trains);

  mlir::ModuleOp module() const { return *module_; }
  ProgramOp program() const { return program_; }

  // Back to where the order starts.
  void rewind();
  // Moves on to the piece that the node starts, or out of the loop that it ends.
  void follow(const Node& node);
  void enter(const ir::Piece& piece);
  int64_t stage() const { return stage_; }
  // At the end of the present piece, loop or stage.
  mlir::OpBuilder atEnd() const { return mlir::OpBuilder::atBlockEnd(block_); }

  // The present stage's buffer for a stored node. It is declared when it is first asked for.
  BufferOp bufferOf(const Node& node);
  const llvm::MapVector<const Node*, BufferOp>& buffersOf(int64_t stage) const {
    return stages_[stage].buffers;
  }

  // Drops a loop over microbatches that has stayed empty. Nothing can be added afterwards.
  void finish();

  // Gives `node` its call, whose attributes are yet to be set. There is a pointer for each of the
  // op's operands, without a node for one that is left out.
  template <class Op>
  Op call(Node& node, llvm::ArrayRef<Pointer> operands) {
    mlir::OpBuilder builder = atEnd();
    typename Op::Properties properties;
    properties.label = builder.getStringAttr(node.name);
    if constexpr (requires { properties.operandSegmentSizes; }) {
      for (auto [size, operand] : llvm::zip_equal(properties.operandSegmentSizes, operands)) {
        size = operand.node != nullptr ? 1 : 0;
      }
    }
    auto op = Op::create(builder, builder.getUnknownLoc(), mlir::TypeRange(), addressesOf(operands),
                         properties);
    attach(node, op, operands);
    return op;
  }

 private:
  struct Stage {
    StageOp op;
    MicrobatchesOp loop;
    llvm::MapVector<const Node*, BufferOp> buffers;
  };

  llvm::SmallVector<mlir::Value> addressesOf(llvm::ArrayRef<Pointer> pointers);
  static void attach(Node& node, mlir::Operation* op, llvm::ArrayRef<Pointer> operands);

  mlir::OwningOpRef<mlir::ModuleOp> module_;
  ProgramOp program_;
  Pipeline pipeline_;
  bool loops_ = false;
  std::vector<Stage> stages_;
  std::map<ir::Piece, PieceOp> pieces_;
  int64_t stage_ = 0;
  mlir::Block* block_ = nullptr;
};

}  // namespace partita::backend::step
