// The first stage of a split reduction. A block has one part of some rows: its threads take the
// part's columns in turn, and then combine their totals in a fixed order.

#include <bit>

#include "backend/emit/cuda_thread_printer.h"
#include "backend/emit/spelling.h"
#include "backend/kernels/loop_order.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

constexpr int kBlockThreads = 256;

// The kernel as if its only loop were the one along which a thread has several lanes.
Kernel withOnlyLoop(Kernel kernel, const Loop& loop) {
  kernel.rows.clear();
  kernel.columns = {loop};
  kernel.levels.clear();
  finishLoops(kernel);
  return kernel;
}

class PartsPrinter : CudaThreadPrinter {
 public:
  PartsPrinter(const Kernel& whole, const Kernel& ofLanes, const CudaShape& shape, bool isAcross)
      : CudaThreadPrinter(ofLanes, shape),
        parts_(whole.parts),
        rows_(isAcross ? paddedLoops(whole.rows, shape) : whole.rows),
        columns_(isAcross ? whole.columns : paddedLoops(whole.columns, shape)),
        isAcross_(isAcross),
        rowLanes_(isAcross ? shape.lanes : 1) {
    const uint64_t vectors = ceilDiv(countOf(rows_).largest(), rowLanes_);
    if (isAcross) threadsAcross_ = std::min<uint64_t>(kWarpThreads, std::bit_ceil(vectors));
    totalSlot = isAcross && shape.lanes > 1 ? "lane" : "0";
  }

  KernelSource source() {
    const int reduce = plan().passes[0].reductions[0];
    const std::string parts = text(parts_.size), rows = text(countOf(rows_));
    defineIndex(loopName(parts_.id), blockIndex() + " % " + parts);
    defineIndex("row", concat("(", blockIndex(), " / ", parts, " * ", threadsAcross_,
                              " + int(threadIdx.x) % ", threadsAcross_, ") * ", rowLanes_));
    defineLoops(rows_, "row");
    printWalk(reduce);
    line(concat("totals = columnReduce<", threadsAcross_, ", ", kBlockThreads, ">(totals, ",
                reductionText(kernel().body[reduce].reduction), "{});"));
    line(concat("if (threadIdx.x >= ", threadsAcross_, " || row >= ", rows, ") return;"));
    if (isAcross_) openLanes();
    define(reduce, "totals[" + totalSlot + "]");
    for (int id : plan().passes[1].before) print(id);
    for (int id : plan().passes[1].inside) print(id);
    if (isAcross_) closeLanes();
    const std::string blocks = blocksText(countOf(rows_), int64_t{threadsAcross_} * rowLanes_);
    return finishKernel(concat(blocks, " * ", parts));
  }

 private:
  void printWalk(int reduce) {
    const int columnLanes = shape().lanes / rowLanes_, threadsDown = kBlockThreads / threadsAcross_;
    const int64_t stride = parts_.size.factor * threadsDown * columnLanes;
    startTotal(reduce, ceilDiv(countOf(columns_).largest(), stride) * columnLanes);
    line(concat("auto totals = filledVector<", rowLanes_, ">(", total(reduce), ");"));
    open("if (row < " + text(countOf(rows_)) + ")");
    line(shape().lanes > 1 ? "#pragma unroll 4" : "#pragma unroll 8");
    open(concat("for (", offsetType(), " column = (", loopName(parts_.id), " * ", threadsDown,
                " + int(threadIdx.x) / ", threadsAcross_, ") * ", columnLanes, "; column < ",
                text(countOf(columns_)), "; column += ", stride, ")"));
    defineLoops(columns_, "column");
    for (int id : plan().passes[0].before) print(id);
    printVector(plan().passes[0]);
    close();
    close();
  }

  Loop parts_;
  std::vector<Loop> rows_, columns_;
  bool isAcross_;  // Whether lanes, and neighbouring threads, have neighbouring rows.
  int rowLanes_, threadsAcross_ = 1;
};

}  // namespace

KernelSource printPartsForCuda(const Kernel& kernel) {
  const bool isAcross = isContiguousAcrossRows(kernel);
  const Kernel ofLanes = withOnlyLoop(kernel, isAcross ? kernel.rows.back() : kernel.innermost());
  CudaShape shape = chooseLanes(ofLanes);
  shape.blockThreads = kBlockThreads;
  shape.hasWideOffsets = needsWideOffsets(kernel);
  return PartsPrinter(kernel, ofLanes, shape, isAcross).source();
}

}  // namespace partita::backend
