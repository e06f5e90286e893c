#include "runtime/devices/cuda/queued_copies.h"

#include <algorithm>
#include <cstring>

namespace partita::runtime {
namespace {

void queueCopy(std::byte* to, const std::byte* from, int64_t bytes, cudaStream_t stream,
               const Event& after) {
  checkCuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  checkCuda(cudaEventRecord(after.get(), stream), "cudaEventRecord");
}

}  // namespace

// Steps repeat their sizes, so there are soon slots enough.
size_t QueuedCopies::findIdleSlot(int64_t bytes) {
  for (size_t at = 0; at < slots_.size(); ++at) {
    if (slots_[at].bytes == bytes && !slots_[at].isTaken && hasArrived(at)) return at;
  }
  slots_.push_back({bytes, allocatePinned(std::max<int64_t>(bytes, 1))});
  return slots_.size() - 1;
}

void QueuedCopies::upload(std::byte* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  Slot& slot = slots_[findIdleSlot(bytes)];
  if (!slot.waiting) {
    slot.waiting = allocateOnDevice(bytes);
    heldBytes_ += bytes;
  }
  std::memcpy(slot.host.get(), from, bytes);
  queueCopy(slot.waiting.get(), slot.host.get(), bytes, link_.get(), slot.sent);
  checkCuda(cudaStreamWaitEvent(steps_, slot.sent.get()), "cudaStreamWaitEvent");
  queueCopy(to, slot.waiting.get(), bytes, steps_, slot.done);
}

int64_t QueuedCopies::download(const std::byte* from, int64_t bytes) {
  const size_t ticket = findIdleSlot(bytes);
  Slot& slot = slots_[ticket];
  slot.isTaken = true;
  queueCopy(slot.host.get(), from, bytes, steps_, slot.done);
  return static_cast<int64_t>(ticket);
}

bool QueuedCopies::hasArrived(int64_t ticket) const {
  return cudaEventQuery(slots_.at(ticket).done.get()) != cudaErrorNotReady;
}

void QueuedCopies::take(int64_t ticket, void* to) {
  Slot& slot = slots_.at(ticket);
  checkCuda(cudaEventSynchronize(slot.done.get()), "work on the GPU");
  std::memcpy(to, slot.host.get(), slot.bytes);
  slot.isTaken = false;
}

}  // namespace partita::runtime
