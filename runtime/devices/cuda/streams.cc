#include "runtime/devices/cuda/streams.h"

#include "base/support/error.h"

namespace partita::runtime {

// A wait sees an event as it was last recorded, so an event may be recorded again straight after.
void Streams::queueAside(const std::function<void()>& queueWork) {
  checkCuda(cudaEventRecord(fork_.get(), main()), "cudaEventRecord");
  checkCuda(cudaStreamWaitEvent(side_.get(), fork_.get()), "cudaStreamWaitEvent");
  current_ = side_.get();
  queueWork();
  current_ = main();
  if (spare_.empty()) spare_.push_back(makeEvent());
  pending_.push_back(std::move(spare_.back()));
  spare_.pop_back();
  checkCuda(cudaEventRecord(pending_.back().get(), side_.get()), "cudaEventRecord");
}

void Streams::rejoin() {
  if (pending_.empty()) fail("the step waits for a bucket that it has not started");
  checkCuda(cudaStreamWaitEvent(main(), pending_.front().get()), "cudaStreamWaitEvent");
  spare_.push_back(std::move(pending_.front()));
  pending_.pop_front();
}

}  // namespace partita::runtime
