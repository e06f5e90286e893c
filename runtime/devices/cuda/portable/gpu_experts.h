#pragma once

#include <functional>
#include <set>
#include <utility>

#include "runtime/core/device.h"
#include "runtime/core/expert_calls.h"
#include "runtime/devices/cuda/portable/expert_kernels.h"

namespace partita::runtime {

// If this variable is set, grouped products keep to the runtime's own kernels.
constexpr const char* kWithoutCutlass = "PARTITA_WITHOUT_CUTLASS";

// Kernels for products of bf16. Left empty, it stands for a GPU that has none.
struct GroupedLibrary {
  // Null if it has no such kernel.
  ListKernel (*kernelFor)(Transposed transposed, bool isWide) = nullptr;
  std::function<std::byte*()> workspace;  // Of kProductWorkspaceBytes.
  NoteSink note;
  ListKernel (*fp8KernelFor)(bool takesE5M2) = nullptr;  // Likewise.
};

// The calls of expert layers on a GPU. The first use of a library's kernel tries it on a small
// problem, which waits for the GPU; later ones only queue work, and so can be captured.
class GpuExperts final : public ExpertCalls {
 public:
  GpuExperts(Device& device, GroupedLibrary library)
      : device_(device), library_(std::move(library)) {}

  void topK(const TopK& problem, const void* in, int64_t* out) override {
    launchTopK(problem, in, out, device_.stream());
  }
  void route(const Routing& routing, const int64_t* choices, int32_t* table) override {
    launchRouting(routing, choices, table, device_.stream());
  }
  void dispatch(const RowMove& move, const int32_t* table, const void* array, void* rows) override {
    launchDispatch(move, table, array, rows, device_.stream());
  }
  void combine(const RowMove& move, const int32_t* table, const void* rows, void* array) override {
    launchCombine(move, table, rows, array, device_.stream());
  }
  void matmul(const GroupedMatmul& problem, const int32_t* table, const void* a, const void* b,
              void* out) override;

 private:
  ListKernel libraryKernelFor(const GroupedProduct& product) const;
  void queueInLibrary(ListKernel kernel, const GroupedProduct& product, bool walksAlongN);

  Device& device_;
  GroupedLibrary library_;
  std::set<std::pair<ListKernel, bool>> tried_;  // With whether it accumulates.
};

}  // namespace partita::runtime
