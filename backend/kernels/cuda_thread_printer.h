#pragma once

#include "backend/kernels/cuda_shape.h"
#include "backend/kernels/printer.h"

namespace partita::backend {

// For a kernel whose `parts` is more than 1.
KernelSource printPartsForCuda(const Kernel& kernel);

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

  void defineIndex(const std::string& name, const std::string& expression);
  // Takes a row-major position apart.
  void defineLoops(const std::vector<Loop>& loops, const std::string& position);

  // The lanes from the innermost loop's index on.
  void printVector(const Pass& pass);
  // What lies between these is done for each lane that is within the loop.
  void openLanes();
  void closeLanes();

  // If set, a reduction's total is this element of `totals`.
  std::string totalSlot;

 private:
  std::string lanesLeft();
  void printLane(const Pass& pass, const std::vector<int>& accesses);

  const Kernel& kernel_;
  CudaShape shape_;
  Passes plan_;
};

}  // namespace partita::backend
