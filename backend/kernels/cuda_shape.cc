#include "backend/kernels/cuda_shape.h"

#include <bit>

#include "backend/kernels/loop_order.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

constexpr int kAccessBytes = 16;
constexpr int kMostLanes = 8;
constexpr int kMostKeptElements = 32;  // For each thread.
constexpr int kMostKeepingThreads = 512, kMostThreads = 1024;
constexpr int kSmallRowsBlock = 128;
constexpr int64_t kRowsThatFillGpu = 4096;
constexpr int64_t kShortestRowWithTail = 256;

int mostLanesOf(const Instruction& access) {
  return std::min<int>(kMostLanes, kAccessBytes / byteWidth(access.type));
}

// Lanes for a loop that they need not divide. Every contiguous access must then be a vector, as
// with a padded pitch or a single row: the others would be worse off than with one lane.
int lanesWithTail(const Kernel& kernel) {
  // The loop is then padded to its largest size, which a generation step's count is far below.
  const Size& size = kernel.innermost().size;
  const auto varies = [](const Symbol& symbol) { return symbol.dim.varies(); };
  if (size.largest() < kShortestRowWithTail || llvm::any_of(size.symbols, varies)) return 1;
  std::vector<Instruction> accesses = kernel.body;
  std::erase_if(accesses, [&](const Instruction& instruction) {
    const bool isPartialResult = kernel.parts.size != 1 && instruction.opcode == Opcode::Store;
    return isPartialResult || !isContiguousAlong(instruction, kernel.innermost());
  });
  int lanes = 1;
  for (const Instruction& access : accesses) lanes = std::max(lanes, mostLanesOf(access));
  const auto isVector = [&](const Instruction& access) {
    return isVectorAccess(kernel, access, lanes);
  };
  return llvm::all_of(accesses, isVector) ? lanes : 1;
}

// In a sum down the columns of a wide matrix, neighbouring threads should take neighbouring rows.
bool suitsOneThreadForEachRow(const Kernel& kernel) {
  return countOf(kernel.rows).largest() >= kRowsThatFillGpu && isContiguousAcrossRows(kernel);
}

}  // namespace

bool needsWideOffsets(const Kernel& kernel) {
  // With room for a last block that reaches past the end, and for the terms of an offset.
  constexpr int64_t kLimit = int64_t{1} << 30;
  const auto isLarge = [](const KernelParameter& of) { return of.storedCount > kLimit; };
  const auto hasLargeSymbol = [](const Instruction& instruction) {
    return llvm::any_of(instruction.index.terms, [](const Affine::Term& term) {
      return std::abs(term.size.largest()) > kLimit;
    });
  };
  return (countOf(kernel.rows) * countOf(kernel.columns)).largest() > kLimit ||
         llvm::any_of(kernel.parameters, isLarge) || llvm::any_of(kernel.body, hasLargeSymbol);
}

bool isVectorAccess(const Kernel& kernel, const Instruction& instruction, int lanes) {
  const Loop& innermost = kernel.innermost();
  const Affine rest = instruction.index.without(innermost.id);
  const auto differsByLane = [&](const Affine::Term& term) {
    return term.atom.kind == Atom::Kind::Value && kernel.levels[term.atom.id] == Level::InnerColumn;
  };
  return lanes > 1 && isContiguousAlong(instruction, innermost) && rest.isMultipleOf(lanes) &&
         llvm::none_of(rest.terms, differsByLane);
}

// As many as make the narrowest contiguous access 16 bytes wide.
CudaShape chooseLanes(const Kernel& kernel) {
  const Size& size = kernel.innermost().size;
  int lanes = 1;
  for (const Instruction& instruction : kernel.body) {
    int most = mostLanesOf(instruction);
    while (most > lanes &&
           !(size.isMultipleOf(most) && isVectorAccess(kernel, instruction, most))) {
      most /= 2;
    }
    lanes = std::max(lanes, most);
  }
  lanes = std::max(lanes, lanesWithTail(kernel));
  return {.lanes = lanes, .hasTail = !size.isMultipleOf(lanes)};
}

std::vector<Loop> paddedLoops(std::vector<Loop> loops, const CudaShape& shape) {
  if (shape.hasTail) loops.back().size = roundUp(loops.back().size.largest(), shape.lanes);
  return loops;
}

CudaShape chooseCudaShape(const Kernel& kernel) {
  if (kernel.has(Opcode::ColumnSum)) {
    const std::optional<CudaShape> shape = chooseStripShape(kernel);
    if (!shape) fail("internal error: a kernel has too many sums down its columns");
    return *shape;
  }
  const bool scans = kernel.has(Opcode::Scan), reduces = kernel.has(Opcode::Reduce);
  const bool hasThreadForEachRow = reduces && suitsOneThreadForEachRow(kernel);
  CudaShape shape = scans || hasThreadForEachRow ? CudaShape{} : chooseLanes(kernel);
  shape.hasWideOffsets = needsWideOffsets(kernel);
  const int64_t width = countOf(paddedLoops(kernel.columns, shape)).largest();
  if (scans) {
    shape.rowThreads = kWarpThreads;
  } else if (!reduces) {
    return shape;
  } else if (hasThreadForEachRow) {
    shape.rowThreads = 1;
  } else {
    const uint64_t toCoverRow = std::min<int64_t>(kWarpThreads, width / shape.lanes);
    const uint64_t toKeepRow = ceilDiv(width, kMostKeptElements);
    const uint64_t wanted = std::bit_ceil(std::max(toCoverRow, toKeepRow));
    shape.rowThreads = wanted > kMostKeepingThreads ? kMostThreads : wanted;
  }
  shape.blockThreads = shape.rowThreads <= kWarpThreads ? kSmallRowsBlock : shape.rowThreads;
  shape.steps = ceilDiv(width, int64_t{shape.rowThreads} * shape.lanes);
  shape.keeps = shape.steps * shape.lanes <= kMostKeptElements && shape.rowThreads < kMostThreads;
  return shape;
}

CudaShape chooseMakerShape(const Kernel& kernel, int threads) {
  CudaShape shape = chooseCudaShape(kernel);
  shape.blockThreads = threads;
  if (shape.rowThreads <= kWarpThreads) return shape;
  shape.rowThreads = threads;
  shape.steps = ceilDiv(countOf(kernel.columns).largest(), int64_t{threads} * shape.lanes);
  // The other kernel leaves it fewer registers.
  shape.keeps = shape.steps * shape.lanes <= kMostKeptElements / 2;
  return shape;
}

std::optional<CudaShape> chooseStripShape(const Kernel& kernel) {
  constexpr int64_t kMostTotals = 72, kMostRowsInFloat = 1 << 14;
  constexpr int kWideBlock = 256;
  CudaShape shape = chooseLanes(kernel);
  shape.hasWideOffsets = needsWideOffsets(kernel);
  shape.keeps = true;
  shape.rowThreads = kWarpThreads;
  const int64_t vectors = countOf(paddedLoops(kernel.columns, shape)).largest() / shape.lanes;
  const int64_t sums = std::ranges::count(kernel.body, Opcode::ColumnSum, &Instruction::opcode);
  const auto fits = [&](int64_t totals) {
    return shape.steps * shape.lanes <= kMostKeptElements &&
           sums * shape.steps * shape.lanes <= totals;
  };
  if (countOf(kernel.rows).largest() / kernel.parts.size.factor > kMostRowsInFloat) return {};
  // Without reductions along a row, its columns are shared out among blocks.
  if (!kernel.has(Opcode::Reduce))
    return fits(kMostTotals / 2) ? std::optional(shape) : std::nullopt;

  shape.blockThreads = kSmallRowsBlock;
  shape.steps = ceilDiv(vectors, kWarpThreads);
  if (fits(kMostTotals)) return shape;
  shape.blockThreads = shape.rowThreads =
      std::clamp<int64_t>(roundUp(vectors, kWarpThreads), int64_t{2} * kWarpThreads, kWideBlock);
  shape.steps = ceilDiv(vectors, shape.rowThreads);
  return fits(kMostTotals) ? std::optional(shape) : std::nullopt;
}

}  // namespace partita::backend
