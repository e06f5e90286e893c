#pragma once

#include "backend/emit/printer.h"
#include "backend/kernels/cuda_shape.h"

namespace partita::backend {

// For the first stage of a split reduction, and for a kernel with column sums.
KernelSource printPartsForCuda(const Kernel& kernel);
KernelSource printStripsForCuda(const Kernel& kernel);

// What all CUDA kernels have in common: a thread's indices, and its work on one vector.
class CudaThreadPrinter : public KernelPrinter {
 public:
  CudaThreadPrinter(const Kernel& kernel, const CudaShape& shape);

  const Kernel& kernel() const { return kernel_; }
  const CudaShape& shape() const { return shape_; }
  const Passes& plan() const { return plan_; }

  // The host's expression for the blocks that hold `count` items.
  static std::string blocksText(const Size& count, int64_t itemsInBlock);
  KernelSource finishKernel(const std::string& blocks);

  std::string blockIndex() const;
  std::string blockCount() const;
  // What a product wrote last is still in the cache, and the next one starts at the front.
  std::string blockIndexFromEnd() const;
  void defineIndex(const std::string& name, const std::string& expression);
  // Takes a row-major position apart.
  void defineLoops(const std::vector<Loop>& loops, const std::string& position);

  // All passes over the row whose loops are defined, by its threads.
  void printRow();
  // Only a store is made conditional.
  void printIf(const std::string& condition, int id);
  // Defines the column loops for each of this thread's vectors.
  void forEachStep(const std::function<void()>& printStep);
  // Those whose place follows from the loops alone.
  std::vector<int> plainVectorLoads() const;
  std::vector<int> columnSums() const;
  std::string columnTotal(int id) const;

  // The lanes from the innermost loop's index on.
  void printVector(const Pass& pass);
  // What lies between these is done for each lane that is within the loop.
  void openLanes();
  void closeLanes();

  // If set, a reduction's total is this element of `totals`.
  std::string totalSlot;
  // Added to each column, if a block has only some.
  std::string firstColumn;

 private:
  bool hasEmptyVectors() const;
  std::string lanesLeft();
  void printEarlyLoads();
  void printPass(const Pass& pass);
  void printLane(const Pass& pass, const std::vector<int>& accesses);

  const Kernel& kernel_;
  CudaShape shape_;
  Passes plan_;
  std::vector<int> loadedEarly_;
  bool walksBack_ = false;
};

}  // namespace partita::backend
