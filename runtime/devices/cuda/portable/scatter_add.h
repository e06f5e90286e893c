#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "runtime/core/step.h"

namespace partita::runtime {

// Step::scatterAdd without atomics, and so with the same bits in every run. A call allocates only
// if it needs a larger workspace than all before it, so repeating it can be captured.
class ScatterAdder {
 public:
  // What `allocate` returns must last as long as the device.
  explicit ScatterAdder(std::function<std::byte*(int64_t bytes)> allocate)
      : allocate_(std::move(allocate)) {}

  void queue(const ScatterAdd& problem, const void* updates, const int64_t* rows, float* out,
             void* stream);

 private:
  std::function<std::byte*(int64_t)> allocate_;
  std::byte* workspace_ = nullptr;
  int64_t workspaceBytes_ = 0;
};

}  // namespace partita::runtime
