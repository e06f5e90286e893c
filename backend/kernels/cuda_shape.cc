#include "backend/kernels/cuda_shape.h"

#include <bit>

namespace partita::backend {
namespace {

constexpr int kWarpSize = 32;
constexpr int kAccessBytes = 16;
constexpr int kMostLanes = 8;
constexpr int kMostKeptElements = 32;  // For each thread.
constexpr int kMostKeepingThreads = 512, kMostThreads = 1024;
constexpr int kSmallRowsBlock = 128;
constexpr int64_t kRowsThatFillGpu = 4096;

bool isAccess(const Instruction& instruction) {
  return instruction.opcode == Opcode::Load || instruction.opcode == Opcode::Store;
}

bool isContiguousAlong(const Instruction& instruction, const Loop& loop) {
  return isAccess(instruction) && instruction.index.strideOf(loop.id) == Affine::of(1);
}

// As many as make the narrowest contiguous access 16 bytes wide.
int chooseLanes(const Kernel& kernel) {
  int lanes = 1;
  for (const Instruction& instruction : kernel.body) {
    int most = std::min<int>(kMostLanes, kAccessBytes / byteWidth(instruction.type));
    while (most > lanes && !isVectorAccess(kernel, instruction, most)) most /= 2;
    lanes = std::max(lanes, most);
  }
  return lanes;
}

// In a sum down the columns of a wide matrix, neighbouring threads should take neighbouring rows.
bool suitsOneThreadForEachRow(const Kernel& kernel) {
  if (kernel.rows.empty() || countOf(kernel.rows).largest() < kRowsThatFillGpu) return false;
  int votes = 0;
  for (auto [instruction, level] : llvm::zip(kernel.body, kernel.levels)) {
    if (level == Level::Row) continue;
    votes += isContiguousAlong(instruction, kernel.rows.back()) ? 1 : 0;
    votes -= isContiguousAlong(instruction, kernel.innermost()) ? 1 : 0;
  }
  return votes > 0;
}

bool needsWideOffsets(const Kernel& kernel) {
  // With room for a last block that reaches past the end, and for the terms of an offset.
  constexpr int64_t kLimit = int64_t{1} << 30;
  const auto isLarge = [](const KernelBuffer& of) {
    return of.node->largestStoredCount() > kLimit;
  };
  const auto hasLargeSymbol = [](const Instruction& instruction) {
    return llvm::any_of(instruction.index.terms, [](const Affine::Term& term) {
      return std::abs(term.size.largest()) > kLimit;
    });
  };
  return (countOf(kernel.rows) * countOf(kernel.columns)).largest() > kLimit ||
         llvm::any_of(kernel.buffers, isLarge) || llvm::any_of(kernel.body, hasLargeSymbol);
}

}  // namespace

bool isVectorAccess(const Kernel& kernel, const Instruction& instruction, int lanes) {
  const Loop& innermost = kernel.innermost();
  const Affine rest = instruction.index.without(innermost.id);
  const auto differsByLane = [&](const Affine::Term& term) {
    return term.atom.kind == Atom::Kind::Value && kernel.levels[term.atom.id] == Level::InnerColumn;
  };
  return lanes > 1 && isContiguousAlong(instruction, innermost) &&
         innermost.size.isMultipleOf(lanes) && rest.isMultipleOf(lanes) &&
         llvm::none_of(rest.terms, differsByLane);
}

CudaShape chooseCudaShape(const Kernel& kernel) {
  CudaShape shape{.hasWideOffsets = needsWideOffsets(kernel)};
  const int64_t width = countOf(kernel.columns).largest();
  if (kernel.has(Opcode::Scan)) {
    shape.rowThreads = kWarpSize;
  } else if (!kernel.has(Opcode::Reduce)) {
    shape.lanes = chooseLanes(kernel);
    return shape;
  } else if (suitsOneThreadForEachRow(kernel)) {
    shape.rowThreads = 1;
  } else {
    shape.lanes = chooseLanes(kernel);
    const uint64_t toCoverRow = std::min<int64_t>(kWarpSize, width / shape.lanes);
    const uint64_t toKeepRow = ceilDiv(width, kMostKeptElements);
    const uint64_t wanted = std::bit_ceil(std::max(toCoverRow, toKeepRow));
    shape.rowThreads = wanted > kMostKeepingThreads ? kMostThreads : wanted;
  }
  shape.blockThreads = shape.rowThreads <= kWarpSize ? kSmallRowsBlock : shape.rowThreads;
  shape.steps = ceilDiv(width, int64_t{shape.rowThreads} * shape.lanes);
  shape.keeps = shape.steps * shape.lanes <= kMostKeptElements && shape.rowThreads < kMostThreads;
  return shape;
}

}  // namespace partita::backend
