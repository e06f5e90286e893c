#pragma once

// CUDA's errors as exceptions, and its handles with owners.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>

namespace partita::runtime {

void checkCuda(cudaError_t status, const char* call);

template <auto destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    destroy(handle);
  }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using DeviceMemory = Owned<std::byte*, cudaFree>;
using PinnedMemory = Owned<std::byte*, cudaFreeHost>;
using Replay = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

Stream makeStream();
Event makeEvent();
DeviceMemory allocateOnDevice(int64_t bytes);
PinnedMemory allocatePinned(int64_t bytes);
// Records, without running it, what `queueWork` puts on the stream.
Replay capture(cudaStream_t stream, const std::function<void()>& queueWork);

// Times work as the GPU sees it.
class Stopwatch {
 public:
  void time(cudaStream_t stream, const std::function<void()>& queueWork);
  bool hasStopped() const;
  // Waits for the work to end.
  double milliseconds() const;

 private:
  Event start_ = makeEvent(), stop_ = makeEvent();
};

}  // namespace partita::runtime
