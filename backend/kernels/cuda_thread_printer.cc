#include "backend/kernels/cuda_thread_printer.h"

#include "backend/graph/spelling.h"
#include "base/error.h"

namespace partita::backend {

CudaThreadPrinter::CudaThreadPrinter(const Kernel& kernel, const CudaShape& shape)
    : KernelPrinter(kernel, shape.hasWideOffsets),
      kernel_(kernel),
      shape_(shape),
      plan_(planPasses(kernel, shape.keeps)) {}

std::string CudaThreadPrinter::blocksText(const Size& count, int64_t itemsInBlock) {
  if (count.isConstant()) return std::to_string(ceilDiv(count.factor, itemsInBlock));
  return concat("(", count.text(), " + ", itemsInBlock - 1, ") / ", itemsInBlock);
}

KernelSource CudaThreadPrinter::finishKernel(const std::string& blocks) {
  return finish(concat("__global__ void __launch_bounds__(", shape_.blockThreads, ")"),
                concat(blocks, ", ", shape_.blockThreads));
}

void CudaThreadPrinter::defineIndex(const std::string& name, const std::string& expression) {
  line(concat("[[maybe_unused]] const ", offsetType(), " ", name, " = ", expression, ";"));
}

void CudaThreadPrinter::defineLoops(const std::vector<Loop>& loops, const std::string& position) {
  for (auto loop = loops.begin(); loop != loops.end(); ++loop) {
    const Size inner = countOf(std::vector<Loop>(loop + 1, loops.end()));
    std::string index = inner == 1 ? position : position + " / " + text(inner);
    if (loop != loops.begin()) index += " % " + text(loop->size);
    defineIndex(loopName(loop->id), index);
  }
}

void CudaThreadPrinter::printVector(const Pass& pass) {
  // A rank with a shorter row may have vectors that lie wholly past its end.
  const bool mayBeEmpty = shape_.hasTail && !kernel_.innermost().size.isConstant();
  if (mayBeEmpty) open("if (" + lanesLeft() + " > 0)");
  std::vector<int> accesses;
  for (int id : pass.inside) {
    const Instruction& instruction = kernel_.body[id];
    if (kernel_.levels[id] == Level::OuterColumn) print(id);
    if (!isVectorAccess(kernel_, instruction, shape_.lanes)) continue;
    accesses.push_back(id);
    const std::string name =
        concat("Vector<", storageType(instruction.type), ", ", shape_.lanes, "> vector", id);
    line(instruction.opcode == Opcode::Store
             ? name + (shape_.hasTail ? " = {};" : ";")
             : concat("const ", name, " = loadVector<", shape_.lanes, ">(", address(id), ");"));
  }
  openLanes();
  printLane(pass, accesses);
  closeLanes();
  for (int id : accesses) {
    if (kernel_.body[id].opcode != Opcode::Store) continue;
    line(shape_.hasTail
             ? concat("storeLanes(", address(id), ", vector", id, ", ", lanesLeft(), ");")
             : concat("storeVector(", address(id), ", vector", id, ");"));
  }
  if (mayBeEmpty) close();
}

std::string CudaThreadPrinter::lanesLeft() {
  return text(kernel_.innermost().size) + " - " + loopName(kernel_.innermost().id);
}

void CudaThreadPrinter::openLanes() {
  if (shape_.lanes == 1) return;
  line("#pragma unroll");
  open(concat("for (int lane = 0; lane < ", shape_.lanes, "; ++lane)"));
  if (shape_.hasTail) line("if (lane >= " + lanesLeft() + ") continue;");
  laneOffset = "lane";
}

void CudaThreadPrinter::closeLanes() {
  if (shape_.lanes > 1) close();
  laneOffset.clear();
}

void CudaThreadPrinter::printLane(const Pass& pass, const std::vector<int>& accesses) {
  const std::string slot = shape_.lanes > 1 ? "[step][lane]" : "[step][0]";
  for (int id : pass.restored) define(id, kept(id) + slot);
  for (int id : pass.inside) {
    if (kernel_.levels[id] != Level::InnerColumn) continue;
    const std::string element = concat("vector", id, "[lane]");
    if (!ir::has(accesses, id)) {
      print(id);
    } else if (kernel_.body[id].opcode == Opcode::Load) {
      defineLoaded(id, element);
    } else {
      line(element + " = " + storedElement(id) + ";");
    }
    if (plan_.kept.contains(id)) line(kept(id) + slot + " = " + value(id) + ";");
  }
  for (int id : pass.reductions) {
    if (!totalSlot.empty()) line(concat("auto& ", total(id), " = totals[", totalSlot, "];"));
    addToTotal(id);
  }
}

}  // namespace partita::backend
