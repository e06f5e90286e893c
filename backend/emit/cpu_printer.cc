// A kernel as nested loops that the C++ compiler vectorises, in tiles that threads share.

#include "backend/emit/cpu_loop_printer.h"
#include "backend/emit/spelling.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

// Values that several passes need wait on the stack if a row is no longer than this.
constexpr int64_t kLongestKeptRow = 1 << 13;

// The array of each tile's own totals, if tiles share a row.
std::string partsOf(int id) { return concat("parts", id); }

std::string longTotal(int id) { return concat("longTotal", id); }

std::string combined(const Instruction& reduce, const std::string& total, const std::string& part) {
  return concat(total, " = ", reductionText(reduce.reduction), "{}(", total, ", ", part, ");");
}

// A row at a time.
class RowPrinter : LoopPrinter {
 public:
  RowPrinter(const Kernel& kernel, const CpuShape& shape)
      : LoopPrinter(kernel),
        shape_(shape),
        width_(countOf(kernel.columns).largest()),
        plan_(planPasses(kernel, width_ <= kLongestKeptRow && !shape.inner.isShared)) {}

  KernelSource source() {
    openTiles(shape_.outer);
    for (const Loop& loop : kernel_.rows) openLoop(loop);
    for (int id : plan_.kept) {
      line(concat(registerType(kernel_.body[id].type), " ", kept(id), "[", width_, "];"));
    }
    for (const Pass& pass : plan_.passes) {
      for (int id : pass.before) print(id);
      if (pass.inside.empty() && pass.reductions.empty()) continue;
      startTotals(pass);
      shape_.inner.isShared ? printInParts(pass) : printColumns(pass);
      for (int id : pass.reductions) define(id, total(id));
    }
    closeLoops(kernel_.rows.size());
    closeTiles();
    return finishFunction();
  }

 private:
  void startTotals(const Pass& pass) {
    for (int id : pass.reductions) startTotal(id, shape_.inner.turnsOf(kernel_.columns));
    for (int id : pass.inside) {
      if (kernel_.body[id].opcode == Opcode::Scan) startTotal(id, width_);
    }
  }

  void printInParts(const Pass& pass) {
    std::vector<std::string> arrays;
    for (int id : pass.reductions) {
      arrays.push_back(partsOf(id));
      line(concat("decltype(", total(id), ") ", partsOf(id), "[", shape_.inner.mostTiles(), "];"));
    }
    openTiles(shape_.inner, arrays);
    startTotals(pass);
    printColumns(pass);
    for (int id : pass.reductions) line(concat(partsOf(id), "[tile] = ", total(id), ";"));
    closeTiles();
    if (pass.reductions.empty()) return;
    open(concat("for (int64_t part = 0; part < ", countOfTiles(shape_.inner.cuts), "; ++part)"));
    for (int id : pass.reductions)
      line(combined(kernel_.body[id], total(id), partsOf(id) + "[part]"));
    close();
  }

  void printColumns(const Pass& pass) {
    Affine column;
    for (const Loop& loop : kernel_.columns) column = column * loop.size + Affine::ofLoop(loop.id);
    for (const Loop& loop : llvm::drop_end(kernel_.columns)) openLoop(loop);
    for (int id : pass.inside) {
      if (kernel_.levels[id] == Level::OuterColumn) print(id);
    }
    const std::vector<int> longSums = openRunsOfLongSums(pass);
    openInnermost(kernel_.innermost(), pass.inside, pass.reductions);
    for (int id : pass.restored) define(id, kept(id) + "[" + text(column) + "]");
    for (int id : pass.inside) {
      if (kernel_.body[id].opcode == Opcode::Scan) {
        addToTotal(id);
        define(id, total(id));
      } else if (kernel_.levels[id] == Level::InnerColumn) {
        print(id);
      }
      if (plan_.kept.contains(id))
        line(concat(kept(id), "[", text(column), "] = ", value(id), ";"));
    }
    for (int id : pass.reductions) addToTotal(id);
    closeLoops(1);
    for (int id : longSums) line(concat(longTotal(id), " += ", total(id), ";"));
    closeLoops(kernel_.columns.size() - (longSums.empty() ? 1 : 0));
  }

  // A loop that adds floats to a double is several times slower. So it adds a run of them in f32,
  // to a total that hides the double. Returns the reductions that do so.
  std::vector<int> openRunsOfLongSums(const Pass& pass) {
    constexpr int64_t kTurnsInRun = 1 << 11;
    std::vector<int> ids = pass.reductions;
    const int64_t steps = shape_.inner.turnsOf(kernel_.columns);
    std::erase_if(ids, [&](int id) { return !needsDoubleTotal(id, steps); });
    if (!ids.empty()) openRuns(kernel_.innermost(), kTurnsInRun);
    for (int id : ids) {
      line(concat("double& ", longTotal(id), " = ", total(id), ";"));
      startTotal(id, kTurnsInRun);
    }
    return ids;
  }

  const CpuShape& shape_;
  int64_t width_;
  Passes plan_;
};

// For rows that are neighbours in memory: a block of them at a time, in the innermost loop. Their
// totals, and the floats that are computed for a whole row, are kept in arrays. All else is
// computed where it is needed.
class BlockPrinter : LoopPrinter {
 public:
  BlockPrinter(const Kernel& kernel, const CpuShape& shape)
      : LoopPrinter(kernel),
        shape_(shape),
        across_(kernel.rows.back()),
        blockSize_(shape.outer.turnsOf({across_})) {}

  KernelSource source() {
    openTiles(shape_.outer);
    for (const Loop& loop : llvm::drop_end(kernel_.rows)) openLoop(loop);
    for (const Pass& pass : planPasses(kernel_, false).passes) {
      printRowValues(pass.before);
      for (int id : pass.reductions) startTotals(id);
      std::vector<int> goals = pass.inside;
      std::erase_if(goals, [&](int id) { return kernel_.body[id].opcode != Opcode::Store; });
      llvm::append_range(goals, pass.reductions);
      if (goals.empty()) continue;
      shape_.inner.isShared ? printInParts(goals, pass.reductions)
                            : printForBlock(goals, kernel_.columns);
      finished_.insert(pass.reductions.begin(), pass.reductions.end());
    }
    closeLoops(kernel_.rows.size() - 1);
    closeTiles();
    return finishFunction();
  }

 private:
  static std::string arrayOf(int id) { return concat("block", id); }
  std::string ofRow(int id) const { return concat(arrayOf(id), "[", turnInTile(across_), "]"); }

  bool isWorthKeeping(int id) const {
    const Instruction& instruction = kernel_.body[id];
    if (instruction.opcode != Opcode::Apply || !isFloat(instruction.type)) return false;
    for (auto [reader, level] : llvm::zip(kernel_.body, kernel_.levels)) {
      if (level != Level::Row && ir::has(reader.arguments, id)) return true;
    }
    return false;
  }

  void printRowValues(const std::vector<int>& ids) {
    std::vector<int> goals, keptIds;
    for (int id : ids) {
      if (isWorthKeeping(id)) keptIds.push_back(id);
      if (kernel_.body[id].opcode == Opcode::Store) goals.push_back(id);
    }
    for (int id : keptIds) line(concat("float ", arrayOf(id), "[", blockSize_, "];"));
    printForBlock(ir::joined(goals, keptIds), {});
    finished_.insert(keptIds.begin(), keptIds.end());
  }

  void startTotals(int id) {
    // One total takes all that a row's vectorised loop would spread over its lanes.
    constexpr int64_t kLanes = 8;
    startTotal(id, kLanes * shape_.inner.turnsOf(kernel_.columns));
    line(concat("decltype(", total(id), ") ", arrayOf(id), "[", blockSize_, "];"));
    line(concat("for (auto& each : ", arrayOf(id), ") each = ", total(id), ";"));
  }

  void printInParts(const std::vector<int>& goals, const std::vector<int>& reductions) {
    std::vector<std::string> arrays;
    arrays.reserve(finished_.size() + reductions.size());
    for (int id : finished_) arrays.push_back(arrayOf(id));
    for (int id : reductions) {
      arrays.push_back(partsOf(id));
      line(concat("decltype(", total(id), ") ", partsOf(id), "[", shape_.inner.mostTiles(), "][",
                  blockSize_, "];"));
    }
    const std::string eachRow = concat("for (int row = 0; row < ", blockSize_, "; ++row) ");
    openTiles(shape_.inner, arrays);
    for (int id : reductions) startTotals(id);
    printForBlock(goals, kernel_.columns);
    for (int id : reductions)
      line(concat(eachRow, partsOf(id), "[tile][row] = ", arrayOf(id), "[row];"));
    closeTiles();
    if (reductions.empty()) return;
    open(concat("for (int64_t part = 0; part < ", countOfTiles(shape_.inner.cuts), "; ++part)"));
    for (int id : reductions) {
      line(eachRow +
           combined(kernel_.body[id], arrayOf(id) + "[row]", partsOf(id) + "[part][row]"));
    }
    close();
  }

  // `goals` are stores, reductions to add to, and values to keep.
  void printForBlock(const std::vector<int>& goals, const std::vector<Loop>& columns) {
    if (goals.empty()) return;
    std::set<int> needed(goals.begin(), goals.end());
    for (int id = *needed.rbegin(); id >= 0; --id) {
      if (!needed.contains(id) || finished_.contains(id)) continue;
      for (int input : kernel_.body[id].inputs()) needed.insert(input);
    }
    for (const Loop& loop : columns) openLoop(loop);
    openInnermost(across_, {needed.begin(), needed.end()}, {});
    for (int id : needed) {
      const Opcode opcode = kernel_.body[id].opcode;
      if (finished_.contains(id)) {
        define(id, ofRow(id));
      } else if (opcode == Opcode::Reduce) {
        line(concat("auto& ", total(id), " = ", ofRow(id), ";"));
        addToTotal(id);
      } else {
        print(id);
        if (opcode != Opcode::Store && ir::has(goals, id))
          line(concat(ofRow(id), " = ", value(id), ";"));
      }
    }
    closeLoops(columns.size() + 1);
  }

  const CpuShape& shape_;
  Loop across_;
  int64_t blockSize_;
  std::set<int> finished_;  // What the arrays hold.
};

}  // namespace

KernelSource printForCpu(const Kernel& kernel) {
  const CpuShape shape = chooseCpuShape(kernel);
  return shape.walksAcrossRows ? BlockPrinter(kernel, shape).source()
                               : RowPrinter(kernel, shape).source();
}

}  // namespace partita::backend
