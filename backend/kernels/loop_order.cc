#include "backend/kernels/loop_order.h"

namespace partita::backend {
namespace {

// An access counts for as much as its buffer holds.
double votesFor(const Kernel& kernel, const Loop& loop) {
  double votes = 0;
  for (auto [instruction, level] : llvm::zip(kernel.body, kernel.levels)) {
    if (level == Level::Row || !isContiguousAlong(instruction, loop)) continue;
    votes += static_cast<double>(kernel.parameters[instruction.buffer].storedCount);
  }
  return votes;
}

void moveFavouriteLast(const Kernel& kernel, std::vector<Loop>& loops) {
  const auto votes = [&](const Loop& loop) { return votesFor(kernel, loop); };
  const auto favourite = std::ranges::max_element(loops, {}, votes);
  if (favourite == loops.end() || votes(*favourite) == votes(loops.back())) return;
  std::rotate(favourite, favourite + 1, loops.end());
}

}  // namespace

bool isContiguousAlong(const Instruction& instruction, const Loop& loop) {
  return instruction.isAccess() && instruction.index.strideOf(loop.id) == Affine::of(1);
}

Kernel withLoopsInMemoryOrder(Kernel kernel) {
  if (!kernel.has(Opcode::Reduce) || kernel.has(Opcode::Scan) || kernel.has(Opcode::ColumnSum))
    return kernel;
  moveFavouriteLast(kernel, kernel.rows);
  moveFavouriteLast(kernel, kernel.columns);
  kernel.levels.clear();
  finishLoops(kernel);
  return kernel;
}

bool isContiguousAcrossRows(const Kernel& kernel) {
  return !kernel.rows.empty() &&
         votesFor(kernel, kernel.rows.back()) > votesFor(kernel, kernel.innermost());
}

}  // namespace partita::backend
