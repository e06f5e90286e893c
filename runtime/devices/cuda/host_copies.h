#pragma once

#include <array>

#include "runtime/devices/cuda/handles.h"

namespace partita::runtime {

// Copies between the host and the GPU, in stream order, through two pinned buffers: the host works
// on one while the other is in flight.
class HostCopies {
 public:
  // `await` waits for an event, which may lie behind a collective.
  HostCopies(cudaStream_t stream, std::function<void(cudaEvent_t)> await)
      : stream_(stream), await_(std::move(await)) {}

  void upload(std::byte* to, const std::byte* from, int64_t bytes);
  void download(std::byte* to, const std::byte* from, int64_t bytes);

 private:
  static constexpr int64_t kBufferBytes = int64_t{4} << 20;

  struct Buffer {
    PinnedMemory memory = allocatePinned(kBufferBytes);
    Event lastUse = makeEvent();
  };

  std::byte* whenIdle(const Buffer& buffer) const;
  Buffer& nextBuffer() { return buffers_[turn_++ % buffers_.size()]; }
  void queueCopy(const Buffer& buffer, std::byte* to, const std::byte* from, int64_t bytes);

  cudaStream_t stream_;
  std::function<void(cudaEvent_t)> await_;
  std::array<Buffer, 2> buffers_;
  size_t turn_ = 0;
};

}  // namespace partita::runtime
