// A step that decodes a token or two spends more on launching a norm or an activation than on its
// work. So each block of the call that reads the result does that work again for itself.

#include "backend/step/decoding.h"
#include "backend/step/passes.h"
#include "backend/step/timeline.h"

namespace partita::backend::step {

#define GEN_PASS_DEF_FUSEOPERANDS
#include "backend/step/passes.h.inc"

namespace {

// A launch that moves keeps its operands alive for longer.
constexpr int kMostPassedStatements = 4;

bool writesOperandOf(mlir::Operation* op, LaunchOp launch) {
  const Accesses needed = accessesOf(launch);
  return llvm::any_of(accessesOf(op), [&](Access access) {
    return access.isWritten &&
           llvm::any_of(needed, [&](Access own) { return own.buffer == access.buffer; });
  });
}

// The launch that writes the operand for the call alone, if it can move there.
LaunchOp makerOf(const MadeOperand& operand, mlir::Operation* call) {
  auto buffer = operand.buffer ? operand.buffer.getDefiningOp<BufferOp>() : BufferOp();
  if (!buffer || buffer.getKind() != BufferKind::Temporary || !operand.buffer.hasNUses(2)) {
    return {};
  }
  llvm::SmallVector<mlir::Operation*> passed;
  for (mlir::Operation* op = call->getPrevNode();
       op != nullptr && llvm::isa<Statement>(op) && passed.size() <= kMostPassedStatements;
       op = op->getPrevNode()) {
    auto launch = llvm::dyn_cast<LaunchOp>(op);
    if (launch && canMake(launch, operand)) {
      const auto changesIt = [&](mlir::Operation* other) { return writesOperandOf(other, launch); };
      return llvm::any_of(passed, changesIt) ? LaunchOp() : launch;
    }
    passed.push_back(op);
  }
  return {};
}

void fuseOperands(Statement call) {
  llvm::SmallVector<LaunchOp, 2> makers;
  for (const MadeOperand& operand : operandsToMake(call)) {
    if (const LaunchOp maker = makerOf(operand, call)) makers.push_back(maker);
  }
  if (makers.empty()) return;
  mlir::OpBuilder builder(call);
  auto fused = FusedOp::create(builder, call->getLoc(), call.getLabel(), call.getMode(), nullptr);
  mlir::Block& body = fused.getRegion().emplaceBlock();
  for (LaunchOp maker : makers) {
    maker.removeOverwritesAttr();
    maker->moveBefore(&body, body.end());
  }
  call->moveBefore(&body, body.end());
}

struct FuseOperands : impl::FuseOperandsBase<FuseOperands> {
  void runOn(ProgramOp program) override {
    if (program.getTrains()) return;
    for (const std::vector<Statement>& run : runsOf(program)) llvm::for_each(run, fuseOperands);
  }
};

}  // namespace
}  // namespace partita::backend::step
