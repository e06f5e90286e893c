#include "backend/emit/cpu_loop_printer.h"

#include "backend/emit/spelling.h"
#include "base/support/error.h"

namespace partita::backend {

std::string LoopPrinter::countOfTiles(llvm::ArrayRef<CutLoop> cuts) {
  int64_t known = 1;
  std::string rest;
  for (const auto& [loop, turns] : cuts) {
    const std::string size = turnsOf({loop});
    if (size == std::to_string(loop.size.largest())) {
      known *= ceilDiv(loop.size.largest(), turns);
    } else {
      rest +=
          turns == 1 ? " * " + size : concat(" * ((", size, " + ", turns - 1, ") / ", turns, ")");
    }
  }
  return rest.empty() ? std::to_string(known) : concat("(", known, rest, ")");
}

// Defines the loop's variable if a tile has one turn of it, and else the tile's bounds.
void LoopPrinter::placeTile(const CutLoop& cut, const std::string& place) {
  const int id = cut.loop.id;
  if (cut.turns == 1) return line(concat("const int64_t ", loopName(id), " = ", place, ";"));
  const std::string size = turnsOf({cut.loop}), end = concat("first", id, " + ", cut.turns);
  const bool isEven = size == text(cut.loop.size) && cut.loop.size.isMultipleOf(cut.turns);
  line(concat("const int64_t first", id, " = ", place, " * ", cut.turns, ", end", id, " = ",
              isEven ? end : concat("minimum<int64_t>(", end, ", ", size, ")"), ";"));
}

void LoopPrinter::openTiles(const Tiling& tiling, const std::vector<std::string>& arrays) {
  tilings_.push_back(&tiling);
  if (tiling.cuts.empty()) return;
  const std::string count = countOfTiles(tiling.cuts);
  if (tiling.isShared) {
    std::string captures = "=";
    for (const std::string& array : arrays) captures += ", &" + array;
    open(concat("inParallel(", count, ", ", tiling.costOfTile, ", [", captures,
                "](int64_t begin, int64_t end)"));
    open("for (int64_t tile = begin; tile < end; ++tile)");
  } else {
    open(concat("for (int64_t tile = 0; tile < ", count, "; ++tile)"));
  }
  for (auto [index, cut] : llvm::enumerate(tiling.cuts)) {
    const llvm::ArrayRef<CutLoop> later = llvm::ArrayRef(tiling.cuts).drop_front(index + 1);
    placeTile(cut, concat("tile", later.empty() ? "" : " / " + countOfTiles(later),
                          index == 0 ? "" : " % " + countOfTiles(cut)));
  }
}

void LoopPrinter::closeTiles() {
  const Tiling& tiling = *tilings_.back();
  tilings_.pop_back();
  if (!tiling.cuts.empty()) close();
  if (tiling.isShared) close(");");
}

const CutLoop* LoopPrinter::cutOf(const Loop& loop) const {
  for (const Tiling* tiling : tilings_) {
    if (const CutLoop* cut = tiling->find(loop)) return cut;
  }
  return nullptr;
}

LoopPrinter::Bounds LoopPrinter::boundsOf(const Loop& loop) {
  if (cutOf(loop) == nullptr) return {"0", turnsOf({loop})};
  return {concat("first", loop.id), concat("end", loop.id)};
}

void LoopPrinter::openFor(const Loop& loop) {
  const std::string name = loopName(loop.id);
  const auto [begin, end] =
      std::exchange(startsRun_, false) ? Bounds{"run", "endOfRun"} : boundsOf(loop);
  open(concat("for (int64_t ", name, " = ", begin, "; ", name, " < ", end, "; ++", name, ")"));
  loopsHaveBraces_.push_back(true);
}

void LoopPrinter::openRuns(const Loop& loop, int64_t turns) {
  const auto [begin, end] = boundsOf(loop);
  open(concat("for (int64_t run = ", begin, "; run < ", end, "; run += ", turns, ")"));
  line(concat("const int64_t endOfRun = minimum<int64_t>(run + ", turns, ", ", end, ");"));
  loopsHaveBraces_.push_back(true);
  startsRun_ = true;
}

void LoopPrinter::openLoop(const Loop& loop) {
  const CutLoop* cut = cutOf(loop);
  if (cut != nullptr && cut->turns == 1) return loopsHaveBraces_.push_back(false);
  openFor(loop);
}

void LoopPrinter::openInnermost(const Loop& loop, const std::vector<int>& ids,
                                const std::vector<int>& reductions) {
  // Floats may only be added in another order with this leave.
  std::string clauses;
  for (int id : reductions) {
    const Instruction& reduce = kernel_.body[id];
    const bool isPlainSum = isFloat(reduce.type) && reduce.reduction == Reduction::Sum;
    clauses +=
        concat(" reduction(", isPlainSum ? "+" : concat("by", reductionText(reduce.reduction)),
               " : ", total(id), ")");
  }
  const bool hasFreeTurns = llvm::none_of(ids, [&](int id) {
    return kernel_.body[id].opcode == Opcode::CheckIndex || kernel_.body[id].opcode == Opcode::Scan;
  });
  if (hasFreeTurns && !clauses.empty()) {
    line("#pragma omp simd" + clauses);
  } else if (hasFreeTurns && std::ranges::any_of(tilings_, &Tiling::isShared)) {
    // A lambda's copies of the pointers have lost their promise not to overlap.
    line("#pragma GCC ivdep");
  }
  openFor(loop);
}

void LoopPrinter::closeLoops(size_t count) {
  for (; count > 0; --count) {
    if (loopsHaveBraces_.back()) close();
    loopsHaveBraces_.pop_back();
  }
}

std::string LoopPrinter::turnInTile(const Loop& loop) const {
  return loopName(loop.id) + (cutOf(loop) != nullptr ? concat(" - first", loop.id) : "");
}

// Out of line, its pointers keep their promise not to overlap.
KernelSource LoopPrinter::finishFunction() {
  return finish("__attribute__((noinline)) void", "__restrict__ ");
}

}  // namespace partita::backend
