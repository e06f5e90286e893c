#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/core/device.h"

namespace partita::runtime {

// In place of a statement's number: what a stage does between its tasks.
constexpr int64_t kBetweenTasks = -1;

// One run of one statement.
struct TimedLaunch {
  int64_t statement = 0;
  int64_t nanoseconds = 0;
};

// Times a step's statements by reading the device's clock between them.
class Profiler {
 public:
  explicit Profiler(Device& device) : device_(device) {}

  // The step's queueing starts, reaches a statement, and ends.
  void open();
  void mark(int64_t statement);
  void close() { stamp(); }

  // In the order in which they ran, each with its median over `steps`. `runStep` waits for its
  // step.
  std::vector<TimedLaunch> measure(int64_t steps, const std::function<void()>& runStep);

 private:
  void stamp();

  Device& device_;
  std::vector<int64_t> statements_;
  int64_t stampCount_ = 0;
  int64_t* stamps_ = nullptr;  // On the device.
};

}  // namespace partita::runtime
