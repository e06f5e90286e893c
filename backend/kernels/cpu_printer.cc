// A kernel as nested loops that the C++ compiler vectorises.

#include "backend/graph/spelling.h"
#include "backend/kernels/printer.h"
#include "base/error.h"

namespace partita::backend {
namespace {

// Values that several passes need wait on the stack if a row is no longer than this.
constexpr int64_t kLongestKeptRow = 1 << 13;

class CpuPrinter : KernelPrinter {
 public:
  explicit CpuPrinter(const Kernel& kernel)
      : KernelPrinter(kernel, true),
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
    // Out of line, its pointers keep their promise not to overlap.
    return finish("__attribute__((noinline)) void");
  }

 private:
  void openLoop(const Loop& loop) {
    const std::string name = loopName(loop.id);
    open(concat("for (int64_t ", name, " = 0; ", name, " < ", text(loop.size), "; ++", name, ")"));
  }

  // Floats may only be added in another order with this leave.
  void allowReordering(const Pass& pass) {
    std::string clauses;
    for (int id : pass.reductions) {
      const Instruction& reduce = kernel_.body[id];
      const bool isPlainSum = isFloat(reduce.type) && reduce.reduction == Reduction::Sum;
      clauses += concat(" reduction(", isPlainSum ? "+" : concat("by", nameOf(reduce.reduction)),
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

}  // namespace

KernelSource printForCpu(const Kernel& kernel) { return CpuPrinter(kernel).source(); }

}  // namespace partita::backend
