#include "runtime/devices/cuda/portable/gpu_convolutions.h"

#include <algorithm>
#include <bit>

#include "base/program/library_memory.h"
#include "base/support/text.h"
#include "runtime/core/convolution_sizes.h"
#include "runtime/devices/cuda/portable/convolution_kernels.h"

namespace partita::runtime {
namespace {

bool isAligned(const void* address) {
  constexpr uintptr_t kLibraryAlignment = 16;
  return reinterpret_cast<uintptr_t>(address) % kLibraryAlignment == 0;
}

}  // namespace

void GpuConvolutions::convolve(const Convolution& problem, const void* a, const void* b,
                               void* out) {
  if (!isEmpty(problem)) {
    const std::string refusal = queueInLibrary(problem, a, b, out);
    if (refusal.empty()) return;
    note_("a convolution runs in a slower kernel than cuDNN's: " + printable(refusal));
  }
  launchConvolution(problem, a, b, out, device_.stream());
}

// Few of cuDNN's engines widen or add, so such a result goes through the workspace.
std::string GpuConvolutions::queueInLibrary(const Convolution& problem, const void* a,
                                            const void* b, void* out) {
  if (!isAligned(a) || !isAligned(b) || !isAligned(out)) return "an array is not aligned";
  ConvolutionLibrary* library = library_();
  if (library == nullptr) return "the runtime was built without cuDNN's frontend";
  Convolution plain = problem;
  plain.isWide = plain.accumulates = false;
  const auto answer = library->plan(plain, kLargestConvolutionWorkspace);
  if (const auto* refusal = std::get_if<std::string>(&answer)) return *refusal;

  constexpr int64_t kWorkspaceAlignment = 256;
  const int64_t ownBytes = roundUp(std::get<int64_t>(answer), kWorkspaceAlignment);
  const bool isStaged = problem.accumulates || problem.outType() != problem.type;
  const int64_t count = resultCountOf(problem);
  std::byte* workspace = workspaceOf(ownBytes + (isStaged ? count * byteWidth(problem.type) : 0));
  library->queue(plain, a, b, isStaged ? workspace + ownBytes : out, workspace);
  if (isStaged) {
    launchWidening(problem.type, count, problem.accumulates, workspace + ownBytes,
                   static_cast<float*>(out), device_.stream());
  }
  return "";
}

void GpuConvolutions::pool(const Pool& problem, const void* in, const void* compared, void* out) {
  if (problem.outer == 0 || problem.inner == 0) return;
  if (problem.kind != Pool::Kind::MaxSpread) {
    return launchPool(problem, in, nullptr, nullptr, out, device_.stream());
  }
  // As many entries at a time as the workspace has room for the winners of.
  const int64_t outputs = problem.windows.outputs() * problem.inner;
  const int64_t inputs = problem.windows.inputs() * problem.inner;
  const int64_t entryBytes = outputs * byteWidth(DType::I32), width = byteWidth(problem.type);
  const int64_t most =
      std::clamp<int64_t>(kLargestConvolutionWorkspace / entryBytes, 1, problem.outer);
  auto* winners = reinterpret_cast<int32_t*>(workspaceOf(most * entryBytes));
  for (int64_t first = 0; first < problem.outer; first += most) {
    Pool part = problem;
    part.outer = std::min(most, problem.outer - first);
    launchPool(part, static_cast<const std::byte*>(in) + first * outputs * width,
               static_cast<const std::byte*>(compared) + first * inputs * width, winners,
               static_cast<std::byte*>(out) + first * inputs * width, device_.stream());
  }
}

std::byte* GpuConvolutions::workspaceOf(int64_t bytes) {
  if (bytes > workspaceBytes_) {
    const auto doubled = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
    workspaceBytes_ = std::max(bytes, std::min(doubled, kLargestConvolutionWorkspace));
    workspace_ = device_.allocate(workspaceBytes_);
  }
  return workspace_;
}

}  // namespace partita::runtime
