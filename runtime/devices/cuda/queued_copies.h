#pragma once

#include <deque>

#include "runtime/devices/cuda/handles.h"

namespace partita::runtime {

// Copies between the host and the GPU for which the host does not wait. Each has buffers of its
// own, which later ones reuse once it is over.
class QueuedCopies {
 public:
  explicit QueuedCopies(cudaStream_t steps) : steps_(steps) {}

  // The data crosses the link while earlier steps run, and waits on the GPU for them to end.
  void upload(std::byte* to, const void* from, int64_t bytes);
  int64_t download(const std::byte* from, int64_t bytes);
  bool hasArrived(int64_t ticket) const;
  void take(int64_t ticket, void* to);

  int64_t heldBytes() const { return heldBytes_; }

 private:
  struct Slot {
    int64_t bytes = 0;
    PinnedMemory host;
    DeviceMemory waiting;
    Event sent = makeEvent(), done = makeEvent();
    bool isTaken = false;  // By a download that the host has yet to read.
  };

  size_t findIdleSlot(int64_t bytes);

  cudaStream_t steps_;
  Stream link_ = makeStream();
  std::deque<Slot> slots_;
  int64_t heldBytes_ = 0;
};

}  // namespace partita::runtime
