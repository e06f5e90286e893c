// A kernel as the work of one CUDA thread.

#include "backend/graph/spelling.h"
#include "backend/kernels/cuda_shape.h"
#include "backend/kernels/printer.h"
#include "base/error.h"

namespace partita::backend {
namespace {

// The host's expression for the blocks that hold `count` items.
std::string blocksText(const Size& count, int64_t itemsInBlock) {
  if (count.isConstant()) return std::to_string(ceilDiv(count.factor, itemsInBlock));
  return concat("(", count.text(), " + ", itemsInBlock - 1, ") / ", itemsInBlock);
}

class CudaPrinter : KernelPrinter {
 public:
  CudaPrinter(const Kernel& kernel, const CudaShape& shape)
      : KernelPrinter(kernel, shape.hasWideOffsets),
        kernel_(kernel),
        shape_(shape),
        plan_(planPasses(kernel, shape.keeps)) {}

  KernelSource source() {
    const std::string blocks = shape_.rowThreads == 0 ? printPointwise() : printRows();
    return finish(concat("__global__ void __launch_bounds__(", shape_.blockThreads, ")"),
                  concat(blocks, ", ", shape_.blockThreads));
  }

 private:
  void defineIndex(const std::string& name, const std::string& expression) {
    line(concat("[[maybe_unused]] const ", offsetType(), " ", name, " = ", expression, ";"));
  }

  // Takes a row-major position apart.
  void defineLoops(const std::vector<Loop>& loops, const std::string& position) {
    for (auto loop = loops.begin(); loop != loops.end(); ++loop) {
      const Size inner = countOf(std::vector<Loop>(loop + 1, loops.end()));
      std::string index = inner == 1 ? position : position + " / " + text(inner);
      if (loop != loops.begin()) index += " % " + text(loop->size);
      defineIndex(loopName(loop->id), index);
    }
  }

  std::string printPointwise() {
    std::vector<Loop> loops = kernel_.rows;
    loops.push_back(kernel_.innermost());
    defineIndex("first", concat("(", offsetType(), "(blockIdx.x) * ", shape_.blockThreads,
                                " + int(threadIdx.x)) * ", shape_.lanes));
    line(concat("if (first >= ", text(countOf(loops)), ") return;"));
    defineLoops(loops, "first");
    for (int id : plan_.passes[0].before) print(id);
    printVector(plan_.passes[0]);
    return blocksText(countOf(loops), int64_t{shape_.blockThreads} * shape_.lanes);
  }

  std::string printRows() {
    const int rowsInBlock = shape_.blockThreads / shape_.rowThreads;
    line(concat("const int thread = int(threadIdx.x) % ", shape_.rowThreads, ";"));
    const std::string block = concat(offsetType(), "(blockIdx.x)");
    if (rowsInBlock == 1) {
      defineIndex("row", block);
    } else {
      line("// Spare threads repeat the last row, since whole warps must take part.");
      defineIndex("row", concat("minimum<", offsetType(), ">(", block, " * ", rowsInBlock,
                                " + int(threadIdx.x) / ", shape_.rowThreads, ", ",
                                text(countOf(kernel_.rows)), " - 1)"));
    }
    defineLoops(kernel_.rows, "row");
    for (int id : plan_.kept) {
      line(concat(registerType(kernel_.body[id].type), " ", kept(id), "[", shape_.steps, "][",
                  shape_.lanes, "];"));
    }
    for (const Pass& pass : plan_.passes) {
      for (int id : pass.before) printIf("thread == 0", id);
      if (kernel_.has(Opcode::Scan)) {
        printScan(pass);
      } else if (!pass.inside.empty() || !pass.reductions.empty()) {
        printPass(pass);
      }
    }
    return blocksText(countOf(kernel_.rows), rowsInBlock);
  }

  // Only a store is made conditional.
  void printIf(const std::string& condition, int id) {
    const bool isStore = kernel_.body[id].opcode == Opcode::Store;
    if (isStore) open("if (" + condition + ")");
    print(id);
    if (isStore) close();
  }

  void printPass(const Pass& pass) {
    for (int id : pass.reductions) startTotal(id, shape_.steps * shape_.lanes);
    const Size width = countOf(kernel_.columns);
    line(shape_.keeps ? "#pragma unroll" : "#pragma unroll 4");
    open(concat("for (", offsetType(), " step = 0; step < ", shape_.steps, "; ++step)"));
    defineIndex("column", concat("(step * ", shape_.rowThreads, " + thread) * ", shape_.lanes));
    const bool isFull = width == shape_.steps * shape_.rowThreads * shape_.lanes;
    if (!isFull) open(concat("if (column < ", text(width), ")"));
    defineLoops(kernel_.columns, "column");
    printVector(pass);
    if (!isFull) close();
    close();
    for (int id : pass.reductions) {
      define(id, concat("rowReduce<", shape_.rowThreads, ">(", total(id), ", ",
                        nameOf(kernel_.body[id].reduction), "{})"));
    }
  }

  // A warp walks a row. Threads past its end read its last column, and come after all that counts.
  void printScan(const Pass& pass) {
    const int scan = *llvm::find_if(
        pass.inside, [&](int id) { return kernel_.body[id].opcode == Opcode::Scan; });
    const std::string width = text(countOf(kernel_.columns));
    startTotal(scan, shape_.steps);
    open(concat("for (", offsetType(), " first = 0; first < ", width, "; first += kWarpSize)"));
    defineIndex("column", concat("minimum<", offsetType(), ">(first + thread, ", width, " - 1)"));
    defineLoops(kernel_.columns, "column");
    for (int id : pass.inside) {
      if (id != scan) {
        printIf("first + thread < " + width, id);
        continue;
      }
      line(concat("const decltype(", total(id), ") sums = warpInclusiveSum(",
                  value(kernel_.body[id].arguments[0]), ");"));
      define(id, concat("Sum{}(", total(id), ", sums)"));
      line(concat(total(id), " = Sum{}(", total(id), ", warpBroadcast(sums, kWarpSize - 1));"));
    }
    close();
  }

  // The lanes from the innermost loop's index on.
  void printVector(const Pass& pass) {
    std::vector<int> accesses;
    for (int id : pass.inside) {
      const Instruction& instruction = kernel_.body[id];
      if (kernel_.levels[id] == Level::OuterColumn) print(id);
      if (!isVectorAccess(kernel_, instruction, shape_.lanes)) continue;
      accesses.push_back(id);
      const std::string name =
          concat("Vector<", storageType(instruction.type), ", ", shape_.lanes, "> vector", id);
      line(instruction.opcode == Opcode::Store
               ? name + ";"
               : concat("const ", name, " = loadVector<", shape_.lanes, ">(", address(id), ");"));
    }
    if (shape_.lanes > 1) {
      line("#pragma unroll");
      open(concat("for (int lane = 0; lane < ", shape_.lanes, "; ++lane)"));
      laneOffset = "lane";
    }
    printLane(pass, accesses);
    if (shape_.lanes > 1) close();
    laneOffset.clear();
    for (int id : accesses) {
      if (kernel_.body[id].opcode != Opcode::Store) continue;
      line(concat("storeVector(", address(id), ", vector", id, ");"));
    }
  }

  void printLane(const Pass& pass, const std::vector<int>& accesses) {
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
    for (int id : pass.reductions) addToTotal(id);
  }

  const Kernel& kernel_;
  CudaShape shape_;
  Passes plan_;
};

}  // namespace

KernelSource printForCuda(const Kernel& kernel) {
  return CudaPrinter(kernel, chooseCudaShape(kernel)).source();
}

}  // namespace partita::backend
