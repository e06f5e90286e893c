// A kernel as nested loops that the C++ compiler vectorises.

#include "backend/emit/printer.h"
#include "backend/emit/spelling.h"
#include "backend/kernels/loop_order.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

// Values that several passes need wait on the stack if a row is no longer than this.
constexpr int64_t kLongestKeptRow = 1 << 13;
constexpr int64_t kRowsInBlock = 1024, kFewestRowsToVectorise = 4;

class LoopPrinter : public KernelPrinter {
 public:
  explicit LoopPrinter(const Kernel& kernel) : KernelPrinter(kernel, true) {}

  void openLoop(const Loop& loop) { openLoop(loop, "0", turnsOf({loop})); }
  void openLoop(const Loop& loop, const std::string& begin, const std::string& end) {
    const std::string name = loopName(loop.id);
    open(concat("for (int64_t ", name, " = ", begin, "; ", name, " < ", end, "; ++", name, ")"));
  }

  // Out of line, its pointers keep their promise not to overlap.
  KernelSource finishFunction() {
    return finish("__attribute__((noinline)) void", "__restrict__ ");
  }
};

// A row at a time.
class RowPrinter : LoopPrinter {
 public:
  explicit RowPrinter(const Kernel& kernel)
      : LoopPrinter(kernel),
        kernel_(kernel),
        width_(countOf(kernel.columns).largest()),
        plan_(planPasses(kernel, width_ <= kLongestKeptRow)) {}

  KernelSource source() {
    for (const Loop& loop : kernel_.rows) openLoop(loop);
    for (int id : plan_.kept) {
      line(concat(registerType(kernel_.body[id].type), " ", kept(id), "[", width_, "];"));
    }
    for (const Pass& pass : plan_.passes) {
      for (int id : pass.before) print(id);
      if (!pass.inside.empty() || !pass.reductions.empty()) printPass(pass);
    }
    for (size_t loop = 0; loop < kernel_.rows.size(); ++loop) close();
    return finishFunction();
  }

 private:
  // Floats may only be added in another order with this leave.
  void allowReordering(const Pass& pass) {
    std::string clauses;
    for (int id : pass.reductions) {
      const Instruction& reduce = kernel_.body[id];
      const bool isPlainSum = isFloat(reduce.type) && reduce.reduction == Reduction::Sum;
      clauses +=
          concat(" reduction(", isPlainSum ? "+" : concat("by", reductionText(reduce.reduction)),
                 " : ", total(id), ")");
    }
    const auto reportsFaults = [&](int id) {
      return kernel_.body[id].opcode == Opcode::CheckIndex;
    };
    if (!clauses.empty() && llvm::none_of(pass.inside, reportsFaults)) {
      line("#pragma omp simd" + clauses);
    }
  }

  void printPass(const Pass& pass) {
    for (int id : pass.reductions) startTotal(id, width_);
    for (int id : pass.inside) {
      if (kernel_.body[id].opcode == Opcode::Scan) startTotal(id, width_);
    }
    Affine column;
    for (const Loop& loop : kernel_.columns) {
      column = column * loop.size + Affine::ofLoop(loop.id);
      if (&loop == &kernel_.innermost()) {
        for (int id : pass.inside) {
          if (kernel_.levels[id] == Level::OuterColumn) print(id);
        }
        allowReordering(pass);
      }
      openLoop(loop);
    }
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
    for (size_t loop = 0; loop < kernel_.columns.size(); ++loop) close();
    for (int id : pass.reductions) define(id, total(id));
  }

  const Kernel& kernel_;
  int64_t width_;
  Passes plan_;
};

// For rows that are neighbours in memory: a block of them at a time, in the innermost loop. Only
// their totals are kept; all else is computed where it is needed.
class BlockPrinter : LoopPrinter {
 public:
  explicit BlockPrinter(const Kernel& kernel)
      : LoopPrinter(kernel),
        kernel_(kernel),
        across_(kernel.rows.back()),
        blockSize_(std::min(kRowsInBlock, across_.size.largest())) {}

  KernelSource source() {
    for (const Loop& loop : llvm::drop_end(kernel_.rows)) openLoop(loop);
    const std::string size = turnsOf({across_});
    open(concat("for (int64_t first = 0; first < ", size, "; first += ", blockSize_, ")"));
    line(concat("const int64_t end = minimum<int64_t>(first + ", blockSize_, ", ", size, ");"));
    const Passes plan = planPasses(kernel_, false);
    for (const Pass& pass : plan.passes) {
      printForBlock(storesAmong(pass.before), {});
      for (int id : pass.reductions) startTotals(id);
      printForBlock(ir::joined(storesAmong(pass.inside), pass.reductions), kernel_.columns);
    }
    for (size_t loop = 0; loop < kernel_.rows.size(); ++loop) close();
    return finishFunction();
  }

 private:
  std::vector<int> storesAmong(std::vector<int> ids) const {
    std::erase_if(ids, [&](int id) { return kernel_.body[id].opcode != Opcode::Store; });
    return ids;
  }

  std::string totalOfRow(int id) const {
    return concat("totals", id, "[", loopName(across_.id), " - first]");
  }

  void startTotals(int id) {
    // One total takes all that a row's vectorised loop would spread over its lanes.
    constexpr int64_t kLanes = 8;
    startTotal(id, kLanes * countOf(kernel_.columns).largest());
    line(concat("decltype(", total(id), ") totals", id, "[", blockSize_, "];"));
    line(concat("for (auto& each : totals", id, ") each = ", total(id), ";"));
  }

  // `goals` are stores, and reductions to add to.
  void printForBlock(const std::vector<int>& goals, const std::vector<Loop>& columns) {
    if (goals.empty()) return;
    std::set<int> needed(goals.begin(), goals.end());
    const auto isFinished = [&](int id) {
      return kernel_.body[id].opcode == Opcode::Reduce && !ir::has(goals, id);
    };
    for (int id = *needed.rbegin(); id >= 0; --id) {
      if (!needed.contains(id) || isFinished(id)) continue;
      for (int input : kernel_.body[id].inputs()) needed.insert(input);
    }
    for (const Loop& loop : columns) openLoop(loop);
    openLoop(across_, "first", "end");
    for (int id : needed) {
      if (isFinished(id)) {
        define(id, totalOfRow(id));
      } else if (kernel_.body[id].opcode == Opcode::Reduce) {
        line(concat("auto& ", total(id), " = ", totalOfRow(id), ";"));
        addToTotal(id);
      } else {
        print(id);
      }
    }
    for (size_t loop = 0; loop <= columns.size(); ++loop) close();
  }

  const Kernel& kernel_;
  Loop across_;
  int64_t blockSize_;
};

}  // namespace

KernelSource printForCpu(const Kernel& kernel) {
  const bool suitsBlocks = kernel.has(Opcode::Reduce) && !kernel.has(Opcode::Scan) &&
                           isContiguousAcrossRows(kernel) &&
                           kernel.rows.back().size.largest() >= kFewestRowsToVectorise;
  return suitsBlocks ? BlockPrinter(kernel).source() : RowPrinter(kernel).source();
}

}  // namespace partita::backend
