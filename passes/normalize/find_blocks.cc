// Puts each stack's blocks end to end, with their ops in one order. Blocks are numbered through the
// whole model: a decoder's first follows its encoder's last.

#include "ir/builder/unused_ops.h"
#include "passes/normalize/form.h"
#include "passes/normalize/state_updates.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_FINDBLOCKS
#include "passes/passes.h.inc"

namespace normalize {
namespace {

// Puts each parameter that one block alone reads into it, just before its first reader.
void adoptParameters(Stack& blocks) {
  llvm::DenseSet<Operation*> seen;
  for (Block& block : blocks) {
    const llvm::DenseSet<Operation*> inside(block.begin(), block.end());
    Block withParameters;
    for (Operation* op : block) {
      for (Value operand : op->getOperands()) {
        Operation* source = operand.getDefiningOp();
        if (llvm::isa<ir::ParameterOp>(source) && seen.insert(source).second &&
            llvm::all_of(source->getUsers(), [&](Operation* by) { return inside.contains(by); })) {
          withParameters.push_back(source);
        }
      }
      withParameters.push_back(op);
    }
    block = std::move(withParameters);
  }
}

// The leading ops and what the blocks read, then the blocks, then the rest. Nothing if that cannot
// be run, as when one block's result reaches a later one through an op that is in neither.
std::optional<Block> orderAround(mlir::Block& body, const Stack& blocks, const Block& leading) {
  llvm::DenseSet<Operation*> inBlocks;
  for (const Block& block : blocks) inBlocks.insert_range(block);
  llvm::DenseSet<Operation*> needed = inBlocks;
  needed.insert_range(leading);
  for (Operation& op : llvm::reverse(body)) {
    if (!needed.contains(&op)) continue;
    for (Value operand : op.getOperands()) needed.insert(operand.getDefiningOp());
  }
  Block order;
  for (Operation& op : body) {
    if (needed.contains(&op) && !inBlocks.contains(&op)) order.push_back(&op);
  }
  for (const Block& block : blocks) llvm::append_range(order, block);
  for (Operation& op : body.without_terminator()) {
    if (!needed.contains(&op)) order.push_back(&op);
  }

  llvm::DenseSet<Operation*> done;
  const auto isDone = [&](Value operand) { return done.contains(operand.getDefiningOp()); };
  for (Operation* op : order) {
    if (!llvm::all_of(op->getOperands(), isDone) || !done.insert(op).second) return std::nullopt;
  }
  return order;
}

// The main stack runs as early as it can. Any other stays behind the ops that were before it.
Block findLeadingOps(mlir::Block& body, const Stack& stack, bool isMain) {
  const llvm::DenseSet<Operation*> first(stack.front().begin(), stack.front().end());
  Block leading;
  bool isBefore = !isMain;
  for (Operation& op : body) {
    isBefore &= !first.contains(&op);
    if (isBefore || llvm::isa<ir::InputOp>(op)) leading.push_back(&op);
  }
  return leading;
}

bool liesInOnePiece(const Stack& stack, const Block& order) {
  auto next = llvm::find(order, stack.front().front());
  for (const Block& block : stack) {
    const auto [inBlock, after] = std::mismatch(block.begin(), block.end(), next, order.end());
    if (inBlock != block.end()) return false;
    next = after;
  }
  return true;
}

struct FindBlocks : impl::FindBlocksBase<FindBlocks> {
  void run(mlir::ModuleOp graph) override {
    ir::eraseUnusedOps(graph);
    mlir::Block& body = ir::bodyOf(graph);
    for (Operation& op : body) op.removeDiscardableAttr(ir::kBlockAttr);
    std::vector<Stack> placed;
    std::vector<Stack> stacks = findStacks(graph);
    adoptStateUpdates(graph, stacks);
    for (Stack& stack : stacks) {
      const Block leading = findLeadingOps(body, stack, placed.empty());
      adoptParameters(stack);
      const std::optional<Block> order = orderAround(body, stack, leading);
      const auto staysWhole = [&](const Stack& other) { return liesInOnePiece(other, *order); };
      if (!order || !llvm::all_of(placed, staysWhole)) continue;
      for (Operation* op : *order) op->moveBefore(body.getTerminator());
      placed.push_back(std::move(stack));
    }
    llvm::sort(placed, [](const Stack& a, const Stack& b) {
      return a.front().front()->isBeforeInBlock(b.front().front());
    });
    int64_t number = 0;
    for (const Stack& stack : placed) {
      for (const Block& block : stack) {
        for (Operation* op : block) ir::setBlock(op, number);
        ++number;
      }
    }
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes
