// A kernel as the work of one CUDA thread.

#include "backend/emit/cuda_thread_printer.h"
#include "backend/emit/spelling.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

class CudaPrinter : CudaThreadPrinter {
 public:
  using CudaThreadPrinter::CudaThreadPrinter;

  KernelSource source() {
    return finishKernel(shape().rowThreads == 0 ? printPointwise() : printRows());
  }

  KernelSource maker() {
    if (shape().rowThreads == 0) {
      line("#pragma unroll 4");
      open(concat("for (int first = begin + int(threadIdx.x) * ", shape().lanes,
                  "; first < end; first += ", shape().blockThreads * shape().lanes, ")"));
      printVectorAt("first");
    } else {
      const std::string width = text(countOf(kernel().columns));
      line(concat("const int thread = int(threadIdx.x) % ", shape().rowThreads, ";"));
      open(concat("for (int first = begin / ", width, "; first < end / ", width,
                  "; first += ", shape().blockThreads / shape().rowThreads, ")"));
      defineIndex("row", concat("minimum<int>(first + int(threadIdx.x) / ", shape().rowThreads,
                                ", end / ", width, " - 1)"));
      defineLoops(kernel().rows, "row");
      printRow();
    }
    close();
    return finishMaker();
  }

 private:
  std::vector<Loop> pointwiseLoops() const {
    std::vector<Loop> loops = kernel().rows;
    loops.push_back(paddedLoops(kernel().columns, shape()).back());
    return loops;
  }

  void printVectorAt(const std::string& position) {
    defineLoops(pointwiseLoops(), position);
    for (int id : plan().passes[0].before) print(id);
    printVector(plan().passes[0]);
  }

  std::string printPointwise() {
    const std::vector<Loop> loops = pointwiseLoops();
    const int64_t items = int64_t{shape().blockThreads} * shape().lanes;
    defineIndex("first", concat("(", openBlock(loops, items), " * ", shape().blockThreads,
                                " + int(threadIdx.x)) * ", shape().lanes));
    line(concat("if (first >= ", turnsOf(loops), ") return;"));
    printVectorAt("first");
    return closeBlock(loops, items);
  }

  std::string printRows() {
    const int rowsInBlock = shape().blockThreads / shape().rowThreads;
    line(concat("const int thread = int(threadIdx.x) % ", shape().rowThreads, ";"));
    const std::string block = openBlock(kernel().rows, rowsInBlock);
    if (rowsInBlock == 1) {
      defineIndex("row", block);
    } else {
      line("// Spare threads repeat the last row, since whole warps must take part.");
      defineIndex("row", concat("minimum<", offsetType(), ">(", block, " * ", rowsInBlock,
                                " + int(threadIdx.x) / ", shape().rowThreads, ", ",
                                text(countOf(kernel().rows)), " - 1)"));
    }
    defineLoops(kernel().rows, "row");
    if (kernel().has(Opcode::Scan)) {
      for (int id : plan().passes[0].before) printIf("thread == 0", id);
      printScan(plan().passes[0]);
    } else {
      printRow();
    }
    return closeBlock(kernel().rows, rowsInBlock);
  }

  // Returns which `items` of the loops the block takes. Most of the room for routed rows is usually
  // empty, so such a kernel has blocks for the usual count, and they go on while there are more.
  std::string openBlock(const std::vector<Loop>& loops, int64_t items) {
    if (!kernel().limit.exists()) return blockIndexFromEnd();
    open(concat("for (", offsetType(), " block = ", blockIndex(), "; block * ", items, " < ",
                turnsOf(loops), "; block += ", blockCount(), ")"));
    return "block";
  }

  // Returns how many blocks to launch.
  std::string closeBlock(const std::vector<Loop>& loops, int64_t items) {
    if (!kernel().limit.exists()) return blocksText(countOf(loops), items);
    close();
    return blocksText(countOf(loops),
                      items * static_cast<int64_t>(1 / kernel().limit.assumedShare()));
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
  if (kernel.has(Opcode::ColumnSum)) return printStripsForCuda(kernel);
  if (kernel.parts.size != 1) return printPartsForCuda(kernel);
  return CudaPrinter(kernel, chooseCudaShape(kernel)).source();
}

KernelSource printMaker(const Kernel& kernel, int threads) {
  return CudaPrinter(kernel, chooseMakerShape(kernel, threads)).maker();
}

}  // namespace partita::backend
