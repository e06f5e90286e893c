#pragma once

// How a CPU kernel's loops are cut into the tiles that threads share. Tiles follow from the kernel
// alone, so that no result depends on the number of threads.

#include "backend/kernels/kernel.h"

namespace partita::backend {

// A loop of which each tile has `turns`, or what is left.
struct CutLoop {
  Loop loop;
  int64_t turns = 1;
};

// Every tile has all of the loops that are not listed.
struct Tiling {
  std::vector<CutLoop> cuts;
  bool isShared = false;
  int64_t costOfTile = 0;  // As inParallel counts it.

  const CutLoop* find(const Loop& loop) const;
  int64_t mostTiles() const;
  // The most turns that these loops make together in one tile.
  int64_t turnsOf(const std::vector<Loop>& loops) const;
};

struct CpuShape {
  // Whether the rows are neighbours in memory, so that the innermost loop walks a block of them.
  bool walksAcrossRows = false;
  // Of the rows. Without a reduction or a running sum, also of the columns.
  Tiling outer;
  // Of the columns in each pass, if rows are few and long. Each tile has totals of its own.
  Tiling inner;
};

CpuShape chooseCpuShape(const Kernel& kernel);

}  // namespace partita::backend
