#include "backend/step/weight_casts.h"

#include "backend/step/timeline.h"

namespace partita::backend::step {
namespace {

constexpr llvm::StringLiteral kOnceAttr = "once", kCodesAttr = "weight_codes";

using Ops = llvm::DenseSet<mlir::Operation*>;

struct Use {
  mlir::Operation* statement = nullptr;
  Accesses accesses;
};

// The buffers that are worked out from weights alone, by kernels and small sums.
Ops findSteadyBuffers(llvm::ArrayRef<Use> uses, bool keepsTransposed) {
  Ops steady, changing;
  const auto isSteady = [&](Access access) {
    if (access.isWritten) return access.buffer.getKind() == BufferKind::Temporary;
    return access.buffer.isWeight() || steady.contains(access.buffer);
  };
  for (const auto& [statement, accesses] : uses) {
    const bool mayBeKept = llvm::isa<LaunchOp, AllReduceOp>(statement) ||
                           (keepsTransposed && llvm::isa<TransposeOp>(statement));
    const bool holds = mayBeKept && llvm::all_of(accesses, isSteady);
    for (const Access& access : accesses) {
      if (!access.isWritten) continue;
      if (!holds) changing.insert(access.buffer);
      if (changing.contains(access.buffer)) {
        steady.erase(access.buffer);
      } else {
        steady.insert(access.buffer);
      }
    }
  }
  return steady;
}

// The statements that write steady codes, and those that they need.
Ops findCasts(llvm::ArrayRef<Use> uses, const Ops& steady) {
  Ops casts, needed;
  const auto isWanted = [&](Access access) {
    return access.isWritten && steady.contains(access.buffer) &&
           (isFp8(access.buffer.getElement()) || needed.contains(access.buffer));
  };
  for (const auto& [statement, accesses] : llvm::reverse(uses)) {
    if (llvm::none_of(accesses, isWanted)) continue;
    casts.insert(statement);
    for (const Access& access : accesses) needed.insert(access.buffer);
  }
  return casts;
}

void schedule(StageOp stage, bool loops, bool keepsTransposed) {
  std::vector<Use> uses;
  for (const Occurrence& each : unroll(stage, Rings::Whole)) {
    if (each.isInLoop || !loops) uses.push_back({each.statement, accessesOf(each.statement)});
  }
  const Ops casts = findCasts(uses, findSteadyBuffers(uses, loops && keepsTransposed));
  const auto unit = mlir::UnitAttr::get(stage.getContext());
  llvm::DenseMap<mlir::Operation*, mlir::Block*> madeIn;
  // The first statement of each block that stays where it is.
  llvm::DenseMap<mlir::Block*, mlir::Operation*> firstOthers;
  for (const auto& [statement, accesses] : uses) {
    const bool isCast = casts.contains(statement);
    mlir::Block* block = statement->getBlock();
    for (auto [buffer, isWritten] : accesses) {
      if (isCast && isWritten) madeIn.try_emplace(buffer, block);
      if (!madeIn.contains(buffer)) continue;
      if (isFp8(buffer.getElement())) buffer->setDiscardableAttr(kCodesAttr, unit);
      if (loops && (!isCast || madeIn.at(buffer) != block)) buffer.setKind(BufferKind::Sum);
    }
    if (isCast && loops) statement->setDiscardableAttr(kOnceAttr, unit);
    if (!isCast) {
      firstOthers.try_emplace(block, statement);
    } else if (mlir::Operation* first = firstOthers.lookup(block)) {
      statement->moveBefore(first);
    }
  }
}

}  // namespace

void scheduleWeightCasts(ProgramOp program, bool keepsTransposed) {
  const auto holdsCodes = [](BufferOp buffer) { return isFp8(buffer.getElement()); };
  for (StageOp stage : stagesOf(program)) {
    if (llvm::any_of(stage.getBody()->getOps<BufferOp>(), holdsCodes))
      schedule(stage, program.pipeline().microbatches > 1, keepsTransposed);
  }
}

bool runsOnce(mlir::Operation* statement) { return statement->hasAttr(kOnceAttr); }

bool holdsWeights(BufferOp buffer) { return buffer.isWeight() || buffer->hasAttr(kCodesAttr); }

}  // namespace partita::backend::step
