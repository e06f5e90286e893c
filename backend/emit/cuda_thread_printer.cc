#include "backend/emit/cuda_thread_printer.h"

#include "backend/emit/spelling.h"
#include "base/support/error.h"

namespace partita::backend {

CudaThreadPrinter::CudaThreadPrinter(const Kernel& kernel, const CudaShape& shape)
    : KernelPrinter(kernel, shape.hasWideOffsets),
      kernel_(kernel),
      shape_(shape),
      plan_(planPasses(kernel, shape.keeps)) {}

std::string CudaThreadPrinter::blocksText(const Size& count, int64_t itemsInBlock) {
  if (count.isConstant()) return std::to_string(ceilDiv(count.factor, itemsInBlock));
  return concat("(", sizeText(count), " + ", itemsInBlock - 1, ") / ", itemsInBlock);
}

KernelSource CudaThreadPrinter::finishKernel(const std::string& blocks) {
  // No pointer is restricted, since a result may take the memory of an operand.
  KernelSource source =
      finish(concat("__global__ void __launch_bounds__(", shape_.blockThreads, ")"), "");
  // The libraries may read their scales, which are f32, before they wait for earlier kernels.
  const bool mayWriteScales = llvm::any_of(kernel_.parameters, [](const KernelParameter& of) {
    return of.isWritten && of.type == DType::F32;
  });
  constexpr std::string_view kOpening = "\n) {\n";
  source.text.insert(
      source.text.find(kOpening) + kOpening.size(),
      concat("  awaitEarlierKernels();\n",
             mayWriteScales ? "" : "  if (gridDim.x <= kBriefBlocks) letNextKernelStart();\n"));
  source.blocks = blocks;
  source.threads = shape_.blockThreads;
  return source;
}

std::string CudaThreadPrinter::blockIndex() const {
  return concat(offsetType(), kernel_.isBatched ? "(blockIdx.x % blocksEach)" : "(blockIdx.x)");
}

std::string CudaThreadPrinter::blockCount() const {
  return concat(offsetType(), kernel_.isBatched ? "(blocksEach)" : "(gridDim.x)");
}

std::string CudaThreadPrinter::blockIndexFromEnd() const {
  return concat("(", blockCount(), " - 1 - ", blockIndex(), ")");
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

void CudaThreadPrinter::printRow() {
  for (int id : plan_.kept) {
    line(concat(registerType(kernel_.body[id].type), " ", kept(id), "[", shape_.steps, "][",
                shape_.lanes, "];"));
  }
  if (shape_.keeps) printEarlyLoads();
  for (const Pass& pass : plan_.passes) {
    for (int id : pass.before) printIf("thread == 0", id);
    if (pass.inside.empty() && pass.reductions.empty()) continue;
    printPass(pass);
    // A row that is read again starts with the part that is still cached.
    walksBack_ = !shape_.keeps && !walksBack_;
  }
  walksBack_ = false;
}

// A row's loads set off together, rather than one after each store and each reduction.
void CudaThreadPrinter::printEarlyLoads() {
  constexpr int64_t kMostBytes = 256;
  const auto bytesOf = [&](int id) {
    return shape_.steps * shape_.lanes * byteWidth(kernel_.body[id].type);
  };
  const auto isOwnToRow = [&](int id) {
    return llvm::any_of(kernel_.rows, [&](const Loop& loop) {
      return !kernel_.body[id].index.strideOf(loop.id).terms.empty();
    });
  };
  // What all rows share is likely to be cached, and comes last.
  int64_t bytes = 0;
  for (const bool wantsOwn : {true, false}) {
    for (int id : plainVectorLoads()) {
      if (isOwnToRow(id) != wantsOwn || bytes + bytesOf(id) > kMostBytes) continue;
      if (!wantsOwn && kernel_.has(Opcode::ColumnSum)) continue;
      bytes += bytesOf(id);
      loadedEarly_.push_back(id);
      line(concat("Vector<", storageType(kernel_.body[id].type), ", ", shape_.lanes, "> loaded", id,
                  "[", shape_.steps, "] = {};"));
    }
  }
  if (loadedEarly_.empty()) return;
  forEachStep([&] {
    for (int id : loadedEarly_) {
      line(concat("loaded", id, "[step] = loadVector<", shape_.lanes, ">(", address(id), ");"));
    }
  });
}

void CudaThreadPrinter::printPass(const Pass& pass) {
  for (int id : pass.reductions) startTotal(id, shape_.steps * shape_.lanes);
  forEachStep([&] { printVector(pass); });
  for (int id : pass.reductions) {
    define(id, concat("rowReduce<", shape_.rowThreads, ">(", total(id), ", ",
                      reductionText(kernel_.body[id].reduction), "{})"));
  }
}

void CudaThreadPrinter::printIf(const std::string& condition, int id) {
  const bool isStore = kernel_.body[id].opcode == Opcode::Store;
  if (isStore) open("if (" + condition + ")");
  print(id);
  if (isStore) close();
}

void CudaThreadPrinter::forEachStep(const std::function<void()>& printStep) {
  const std::vector<Loop> columns = paddedLoops(kernel_.columns, shape_);
  const Size width = countOf(columns);
  line(shape_.keeps ? "#pragma unroll" : "#pragma unroll 4");
  open(concat("for (", offsetType(),
              walksBack_ ? concat(" step = ", shape_.steps - 1, "; step >= 0; --step)")
                         : concat(" step = 0; step < ", shape_.steps, "; ++step)")));
  defineIndex("column",
              concat(firstColumn, "(step * ", shape_.rowThreads, " + thread) * ", shape_.lanes));
  const bool isFull =
      width.isConstant() && width.isMultipleOf(shape_.steps * shape_.rowThreads * shape_.lanes);
  if (!isFull) open(concat("if (column < ", text(width), ")"));
  defineLoops(columns, "column");
  const bool mayBeEmpty = hasEmptyVectors();
  if (mayBeEmpty) open("if (" + lanesLeft() + " > 0)");
  printStep();
  if (mayBeEmpty) close();
  if (!isFull) close();
  close();
}

std::vector<int> CudaThreadPrinter::plainVectorLoads() const {
  std::vector<int> loads;
  for (auto [id, instruction] : llvm::enumerate(kernel_.body)) {
    if (instruction.opcode == Opcode::Load && instruction.inputs().empty() &&
        isVectorAccess(kernel_, instruction, shape_.lanes)) {
      loads.push_back(id);
    }
  }
  return loads;
}

std::vector<int> CudaThreadPrinter::columnSums() const {
  std::vector<int> sums;
  for (auto [id, instruction] : llvm::enumerate(kernel_.body)) {
    if (instruction.opcode == Opcode::ColumnSum) sums.push_back(id);
  }
  return sums;
}

std::string CudaThreadPrinter::columnTotal(int id) const {
  const std::vector<int> sums = columnSums();
  return concat("sums[(", (llvm::find(sums, id) - sums.begin()) * shape_.steps, " + step) * ",
                shape_.lanes, shape_.lanes > 1 ? " + lane]" : "]");
}

void CudaThreadPrinter::printVector(const Pass& pass) {
  const bool mayBeEmpty = hasEmptyVectors();
  if (mayBeEmpty) open("if (" + lanesLeft() + " > 0)");
  std::vector<int> accesses;
  for (int id : pass.inside) {
    const Instruction& instruction = kernel_.body[id];
    if (kernel_.levels[id] == Level::OuterColumn) print(id);
    if (!isVectorAccess(kernel_, instruction, shape_.lanes)) continue;
    accesses.push_back(id);
    const std::string name =
        concat("Vector<", storageType(instruction.type), ", ", shape_.lanes, "> vector", id);
    if (instruction.opcode == Opcode::Store) {
      line(name + (shape_.hasTail ? " = {};" : ";"));
    } else if (ir::has(loadedEarly_, id)) {
      line(concat("const ", name, " = loaded", id, "[step];"));
    } else {
      line(concat("const ", name, " = loadVector<", shape_.lanes, ">(", address(id), ");"));
    }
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

// A rank with a shorter row may have vectors that lie wholly past its end.
bool CudaThreadPrinter::hasEmptyVectors() const {
  return shape_.hasTail && !kernel_.innermost().size.isConstant();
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
    if (kernel_.body[id].opcode == Opcode::ColumnSum) {
      line(concat(columnTotal(id), " += ", value(kernel_.body[id].arguments[0]), ";"));
    } else if (!ir::has(accesses, id)) {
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
