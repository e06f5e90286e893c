#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <variant>

#include "runtime/core/convolution_calls.h"
#include "runtime/core/device.h"

namespace partita::runtime {

// cuDNN, or what stands in for it. Its problems have elements and one type, and do not accumulate.
class ConvolutionLibrary {
 public:
  virtual ~ConvolutionLibrary() = default;

  // The bytes of workspace that it needs, which are at most `room`, or else why it refuses.
  virtual std::variant<int64_t, std::string> plan(const Convolution& problem, int64_t room) = 0;
  virtual void queue(const Convolution& problem, const void* a, const void* b, void* out,
                     std::byte* workspace) = 0;
};

// Convolutions in the library, or in a slow kernel where that refuses. Pools are the runtime's
// own. Only the first call of a kind may plan and allocate, so repeating one can be captured.
class GpuConvolutions final : public ConvolutionCalls {
 public:
  // `library` is called when one is needed, and may give null.
  GpuConvolutions(Device& device, std::function<ConvolutionLibrary*()> library, NoteSink note)
      : device_(device), library_(std::move(library)), note_(std::move(note)) {}

  void convolve(const Convolution& problem, const void* a, const void* b, void* out) override;
  void pool(const Pool& problem, const void* in, const void* compared, void* out) override;

 private:
  // Says why not, if it has queued nothing.
  std::string queueInLibrary(const Convolution& problem, const void* a, const void* b, void* out);
  std::byte* workspaceOf(int64_t bytes);

  Device& device_;
  std::function<ConvolutionLibrary*()> library_;
  NoteSink note_;
  std::byte* workspace_ = nullptr;
  int64_t workspaceBytes_ = 0;
};

}  // namespace partita::runtime
