#pragma once

#include "backend/emit/printer.h"
#include "backend/kernels/cpu_shape.h"

namespace partita::backend {

// Prints a CPU kernel's loops, which may be cut into tiles.
class LoopPrinter : public KernelPrinter {
 public:
  explicit LoopPrinter(const Kernel& kernel) : KernelPrinter(kernel, true), kernel_(kernel) {}

  // What is printed between these two is done for each `tile`. If threads share the tiles, they see
  // copies of all but the `arrays`.
  void openTiles(const Tiling& tiling, const std::vector<std::string>& arrays = {});
  void closeTiles();
  std::string countOfTiles(llvm::ArrayRef<CutLoop> cuts);

  // Over the turns of the tiles at hand.
  void openLoop(const Loop& loop);
  // One more loop, which hands the loop that is opened next at most `turns` at a time.
  void openRuns(const Loop& loop, int64_t turns);
  // For the loop that is to be vectorised, which computes `ids` and adds to the total of each of
  // the `reductions`.
  void openInnermost(const Loop& loop, const std::vector<int>& ids,
                     const std::vector<int>& reductions);
  void closeLoops(size_t count);
  // Counts the loop's turns from the first of its tile.
  std::string turnInTile(const Loop& loop) const;

  KernelSource finishFunction();

 protected:
  const Kernel& kernel_;

 private:
  using Bounds = std::pair<std::string, std::string>;

  const CutLoop* cutOf(const Loop& loop) const;
  Bounds boundsOf(const Loop& loop);
  void placeTile(const CutLoop& cut, const std::string& place);
  void openFor(const Loop& loop);

  std::vector<const Tiling*> tilings_;
  std::vector<bool> loopsHaveBraces_;
  bool startsRun_ = false;
};

}  // namespace partita::backend
