#include "backend/kernels/cpu_shape.h"

#include "backend/kernels/loop_order.h"

namespace partita::backend {
namespace {

// Threads would gain nothing on less, and plain loops are quicker to compile.
constexpr int64_t kLeastCostInTiles = 1 << 15;
// Enough that finding a tile's place costs little.
constexpr int64_t kElementsInTile = 1 << 11;
// Whole vectors and cache lines.
constexpr int64_t kVectorTurns = 64;
constexpr int64_t kMostRowsInBlock = 1024, kFewestRowsToVectorise = 4;
// With fewer rows or blocks than this, threads share each one's columns if they are many.
constexpr int64_t kFewRows = 16;
constexpr int64_t kPartsOfRow = 32, kFewestElementsInPart = 1 << 13, kFewestColumnsInPart = 32;

std::vector<Loop> allLoopsOf(const Kernel& kernel) {
  std::vector<Loop> loops = kernel.rows;
  llvm::append_range(loops, kernel.columns);
  return loops;
}

// In loads and stores, at least 1.
int64_t costOfElement(const Kernel& kernel) {
  constexpr int64_t kAccess = 4, kCostlyFunction = 16;
  int64_t cost = 0;
  for (auto [instruction, level] : llvm::zip(kernel.body, kernel.levels)) {
    if (level != Level::InnerColumn) continue;
    cost += instruction.isAccess() ? kAccess : isCostly(instruction.function) ? kCostlyFunction : 1;
  }
  return std::max<int64_t>(1, cost / kAccess);
}

// Tiles of at least `turns` neighbouring turns. Those of the last loop are a multiple of `step`.
Tiling tilesOf(const std::vector<Loop>& loops, int64_t turns, int64_t step) {
  Tiling tiling;
  for (const Loop& loop : llvm::reverse(loops)) {
    const int64_t size = loop.size.largest(), wanted = roundUp(turns, std::exchange(step, 1));
    if (wanted < size) tiling.cuts.insert(tiling.cuts.begin(), {loop, wanted});
    turns = ceilDiv(turns, size);
  }
  return tiling;
}

// The row loop along which a tensor is contiguous that the innermost loop strides through.
const Loop* transposedLoop(const Kernel& kernel) {
  for (const Instruction& access : kernel.body) {
    const Loop& innermost = kernel.innermost();
    if (access.index.strideOf(innermost.id).terms.empty() || isContiguousAlong(access, innermost))
      continue;
    for (const Loop& row : kernel.rows) {
      if (isContiguousAlong(access, row)) return &row;
    }
  }
  return nullptr;
}

// Oblongs whose cache lines, of both tensors, stay near until all of each is used.
Tiling transposingTiles(const Kernel& kernel, const Loop& across) {
  constexpr int64_t kSide = 32;
  const int64_t width =
      std::clamp(std::bit_ceil<uint64_t>(kElementsInTile / across.size.largest() / 2),
                 uint64_t{kSide}, uint64_t{kElementsInTile});
  Tiling tiling;
  for (const Loop& loop : allLoopsOf(kernel)) {
    const int64_t turns = loop == across ? 2 * kSide : loop == kernel.innermost() ? width : 1;
    if (turns < loop.size.largest()) tiling.cuts.push_back({loop, turns});
  }
  return tiling;
}

bool storesAt(const Kernel& kernel, Level wanted) {
  for (auto [instruction, level] : llvm::zip(kernel.body, kernel.levels)) {
    if (instruction.opcode == Opcode::Store && level == wanted) return true;
  }
  return false;
}

// Tiles that shared a row would each store what belongs to the whole row.
bool mayCutColumns(const Kernel& kernel) {
  return !storesAt(kernel, Level::Row) && !storesAt(kernel, Level::OuterColumn) &&
         !kernel.has(Opcode::Reduce) && !kernel.has(Opcode::Scan);
}

Tiling blocksOf(const Kernel& kernel, int64_t rowsInBlock) {
  return tilesOf(kernel.rows, std::min(rowsInBlock, kernel.rows.back().size.largest()), 1);
}

void share(Tiling& tiling, const std::vector<Loop>& loops, int64_t costOfTurn) {
  tiling.isShared = tiling.mostTiles() > 1;
  tiling.costOfTile = tiling.turnsOf(loops) * costOfTurn;
}

}  // namespace

const CutLoop* Tiling::find(const Loop& loop) const {
  const auto found = std::ranges::find(cuts, loop, &CutLoop::loop);
  return found == cuts.end() ? nullptr : &*found;
}

int64_t Tiling::mostTiles() const {
  int64_t count = 1;
  for (const CutLoop& cut : cuts) count *= ceilDiv(cut.loop.size.largest(), cut.turns);
  return count;
}

int64_t Tiling::turnsOf(const std::vector<Loop>& loops) const {
  int64_t turns = 1;
  for (const Loop& loop : loops) turns *= find(loop) ? find(loop)->turns : loop.size.largest();
  return turns;
}

CpuShape chooseCpuShape(const Kernel& kernel) {
  CpuShape shape;
  const int64_t rows = countOf(kernel.rows).largest(), width = countOf(kernel.columns).largest();
  if (rows == 0) return shape;
  const bool onlyReduces = kernel.has(Opcode::Reduce) && !kernel.has(Opcode::Scan);
  shape.walksAcrossRows = onlyReduces && isContiguousAcrossRows(kernel) &&
                          kernel.rows.back().size.largest() >= kFewestRowsToVectorise;
  if (shape.walksAcrossRows) shape.outer = blocksOf(kernel, kMostRowsInBlock);
  const int64_t cost = costOfElement(kernel);
  if (rows * width * cost < kLeastCostInTiles) return shape;

  const int64_t rowsAtOnce = shape.walksAcrossRows ? shape.outer.turnsOf(kernel.rows) : 1;
  const int64_t columnsInPart = std::max(
      {ceilDiv(width, kPartsOfRow), kFewestElementsInPart / rowsAtOnce, kFewestColumnsInPart});
  if (onlyReduces && rows < kFewRows * rowsAtOnce && width >= 4 * columnsInPart &&
      !storesAt(kernel, Level::OuterColumn)) {
    shape.inner = tilesOf(kernel.columns, columnsInPart, shape.walksAcrossRows ? 1 : kVectorTurns);
    share(shape.inner, kernel.columns, rowsAtOnce * cost);
    return shape;
  }
  const std::vector<Loop> loops = allLoopsOf(kernel);
  if (shape.walksAcrossRows) {
    shape.outer = blocksOf(
        kernel, std::min(kMostRowsInBlock, roundUp(ceilDiv(rows, kFewRows), kVectorTurns)));
  } else if (!mayCutColumns(kernel)) {
    shape.outer = tilesOf(kernel.rows, ceilDiv(kElementsInTile, width), 1);
  } else if (const Loop* across = transposedLoop(kernel)) {
    shape.outer = transposingTiles(kernel, *across);
  } else {
    shape.outer = tilesOf(loops, kElementsInTile, kVectorTurns);
  }
  share(shape.outer, loops, cost);
  return shape;
}

}  // namespace partita::backend
