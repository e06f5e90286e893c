#pragma once

#include <deque>

#include "runtime/devices/cuda/handles.h"

namespace partita::runtime {

// A step's own stream, and a second one for work that runs beside it.
class Streams {
 public:
  cudaStream_t main() const { return main_.get(); }
  // Where work goes just now.
  const cudaStream_t& current() const { return current_; }

  // See Device::queueAside.
  void queueAside(const std::function<void()>& queueWork);
  void rejoin();

 private:
  Stream main_ = makeStream(), side_ = makeStream();
  cudaStream_t current_ = main_.get();
  Event fork_ = makeEvent();
  std::deque<Event> pending_, spare_;
};

}  // namespace partita::runtime
