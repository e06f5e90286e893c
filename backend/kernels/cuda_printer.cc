// A kernel as the work of one CUDA thread.

#include "backend/graph/spelling.h"
#include "backend/kernels/cuda_thread_printer.h"
#include "backend/kernels/loop_order.h"
#include "base/error.h"

namespace partita::backend {
namespace {

class CudaPrinter : CudaThreadPrinter {
 public:
  using CudaThreadPrinter::CudaThreadPrinter;

  KernelSource source() {
    return finishKernel(shape().rowThreads == 0 ? printPointwise() : printRows());
  }

 private:
  std::string printPointwise() {
    std::vector<Loop> loops = kernel().rows;
    loops.push_back(paddedLoops(kernel().columns, shape()).back());
    defineIndex("first", concat("(", offsetType(), "(blockIdx.x) * ", shape().blockThreads,
                                " + int(threadIdx.x)) * ", shape().lanes));
    line(concat("if (first >= ", text(countOf(loops)), ") return;"));
    defineLoops(loops, "first");
    for (int id : plan().passes[0].before) print(id);
    printVector(plan().passes[0]);
    return blocksText(countOf(loops), int64_t{shape().blockThreads} * shape().lanes);
  }

  std::string printRows() {
    const int rowsInBlock = shape().blockThreads / shape().rowThreads;
    line(concat("const int thread = int(threadIdx.x) % ", shape().rowThreads, ";"));
    const std::string block = concat(offsetType(), "(blockIdx.x)");
    if (rowsInBlock == 1) {
      defineIndex("row", block);
    } else {
      line("// Spare threads repeat the last row, since whole warps must take part.");
      defineIndex("row", concat("minimum<", offsetType(), ">(", block, " * ", rowsInBlock,
                                " + int(threadIdx.x) / ", shape().rowThreads, ", ",
                                text(countOf(kernel().rows)), " - 1)"));
    }
    defineLoops(kernel().rows, "row");
    for (int id : plan().kept) {
      line(concat(registerType(kernel().body[id].type), " ", kept(id), "[", shape().steps, "][",
                  shape().lanes, "];"));
    }
    for (const Pass& pass : plan().passes) {
      for (int id : pass.before) printIf("thread == 0", id);
      if (kernel().has(Opcode::Scan)) {
        printScan(pass);
      } else if (!pass.inside.empty() || !pass.reductions.empty()) {
        printPass(pass);
      }
    }
    return blocksText(countOf(kernel().rows), rowsInBlock);
  }

  // Only a store is made conditional.
  void printIf(const std::string& condition, int id) {
    const bool isStore = kernel().body[id].opcode == Opcode::Store;
    if (isStore) open("if (" + condition + ")");
    print(id);
    if (isStore) close();
  }

  void printPass(const Pass& pass) {
    for (int id : pass.reductions) startTotal(id, shape().steps * shape().lanes);
    const std::vector<Loop> columns = paddedLoops(kernel().columns, shape());
    const Size width = countOf(columns);
    line(shape().keeps ? "#pragma unroll" : "#pragma unroll 4");
    open(concat("for (", offsetType(), " step = 0; step < ", shape().steps, "; ++step)"));
    defineIndex("column", concat("(step * ", shape().rowThreads, " + thread) * ", shape().lanes));
    const bool isFull = width == shape().steps * shape().rowThreads * shape().lanes;
    if (!isFull) open(concat("if (column < ", text(width), ")"));
    defineLoops(columns, "column");
    printVector(pass);
    if (!isFull) close();
    close();
    for (int id : pass.reductions) {
      define(id, concat("rowReduce<", shape().rowThreads, ">(", total(id), ", ",
                        nameOf(kernel().body[id].reduction), "{})"));
    }
  }

  // A warp walks a row. Threads past its end read its last column, and come after all that counts.
  void printScan(const Pass& pass) {
    const int scan = *llvm::find_if(
        pass.inside, [&](int id) { return kernel().body[id].opcode == Opcode::Scan; });
    const std::string width = text(countOf(kernel().columns));
    startTotal(scan, shape().steps);
    open(concat("for (", offsetType(), " first = 0; first < ", width, "; first += kWarpSize)"));
    defineIndex("column", concat("minimum<", offsetType(), ">(first + thread, ", width, " - 1)"));
    defineLoops(kernel().columns, "column");
    for (int id : pass.inside) {
      if (id != scan) {
        printIf("first + thread < " + width, id);
        continue;
      }
      line(concat("const decltype(", total(id), ") sums = warpInclusiveSum(",
                  value(kernel().body[id].arguments[0]), ");"));
      define(id, concat("Sum{}(", total(id), ", sums)"));
      line(concat(total(id), " = Sum{}(", total(id), ", warpBroadcast(sums, kWarpSize - 1));"));
    }
    close();
  }
};

}  // namespace

KernelSource printForCuda(const Kernel& kernel) {
  const Kernel ordered = withLoopsInMemoryOrder(kernel);
  if (ordered.parts.size != 1) return printPartsForCuda(ordered);
  return CudaPrinter(ordered, chooseCudaShape(ordered)).source();
}

}  // namespace partita::backend
