// A kernel with sums down its columns. A block has one part of the rows, and each thread keeps to
// its own columns, so that their totals stay in its registers.

#include "backend/emit/cuda_thread_printer.h"
#include "backend/emit/spelling.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

class StripsPrinter : CudaThreadPrinter {
 public:
  StripsPrinter(const Kernel& kernel, const CudaShape& shape)
      : CudaThreadPrinter(kernel, shape), rowsInBlock_(shape.blockThreads / shape.rowThreads) {}

  KernelSource source() {
    const std::string parts = text(kernel().parts.size), part = loopName(kernel().parts.id);
    const int64_t stride = kernel().parts.size.factor * rowsInBlock_;
    const int64_t inBlock = shape().steps * shape().rowThreads * shape().lanes;
    const int64_t across = ceilDiv(countOf(kernel().columns).largest(), inBlock);
    line(concat("const int thread = int(threadIdx.x) % ", shape().rowThreads, ";"));
    defineIndex(part, concat(blockIndex(), " / ", across));
    if (across > 1) firstColumn = concat(blockIndex(), " % ", across, " * ", inBlock, " + ");
    line(concat("auto sums = filledVector<", columnSums().size() * shape().steps * shape().lanes,
                ">(0.0F);"));

    const std::string rows = text(countOf(kernel().rows));
    open(concat("for (", offsetType(), " row = ", part, " * ", rowsInBlock_,
                " + int(threadIdx.x) / ", shape().rowThreads, "; row < ", rows, "; row += ", stride,
                ")"));
    defineLoops(kernel().rows, "row");
    printPrefetches(stride);
    printRow();
    close();

    if (rowsInBlock_ > 1) {
      line(concat("sums = columnReduce<", shape().rowThreads, ", ", shape().blockThreads,
                  ">(sums, Sum{});"));
      line(concat("if (threadIdx.x >= ", shape().rowThreads, ") return;"));
    }
    forEachStep([&] {
      openLanes();
      for (int id : columnSums()) line(concat("*(", address(id), ") = ", columnTotal(id), ";"));
      closeLanes();
    });
    return finishKernel(concat(across, " * ", parts));
  }

 private:
  // A thread has too few registers to load its next row early, and too few neighbours to wait for
  // it.
  void printPrefetches(int64_t stride) {
    if (kernel().rows.size() != 1) return;
    const Loop& rows = kernel().rows[0];
    open(concat("if (row + ", stride, " < ", text(rows.size), ")"));
    forEachStep([&] {
      for (int id : plainVectorLoads()) {
        const Affine ahead = kernel().body[id].index.strideOf(rows.id) * stride;
        if (!ahead.terms.empty()) line(concat("prefetch(", address(id), " + ", text(ahead), ");"));
      }
    });
    close();
  }

  int rowsInBlock_;
};

}  // namespace

KernelSource printStripsForCuda(const Kernel& kernel) {
  return StripsPrinter(kernel, chooseCudaShape(kernel)).source();
}

}  // namespace partita::backend
