#include "runtime/core/profiler.h"

#include <algorithm>

namespace partita::runtime {
namespace {

// These have nothing between them, and show what reading the clock costs.
constexpr int64_t kIdleStamps = 32;

int64_t medianOf(std::vector<int64_t> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

void Profiler::stamp() {
  if (stamps_) device_.readClock(stamps_ + stampCount_);
  ++stampCount_;
}

void Profiler::open() {
  statements_.clear();
  for (stampCount_ = 0; stampCount_ < kIdleStamps;) stamp();
}

void Profiler::mark(int64_t statement) {
  statements_.push_back(statement);
  stamp();
}

std::vector<TimedLaunch> Profiler::measure(int64_t steps, const std::function<void()>& runStep) {
  // The first step only counts the stamps, and the second may be slowed by its capture.
  device_.forgetSteps();
  runStep();
  std::vector<int64_t> clock(stampCount_);
  const int64_t bytes = stampCount_ * static_cast<int64_t>(sizeof(int64_t));
  std::byte* stamps = device_.allocate(bytes);
  stamps_ = reinterpret_cast<int64_t*>(stamps);
  runStep();

  std::vector<std::vector<int64_t>> intervals(statements_.size());
  std::vector<int64_t> overheads;
  for (int64_t step = 0; step < steps; ++step) {
    runStep();
    device_.download(clock.data(), stamps, bytes);
    overheads.push_back((clock[kIdleStamps] - clock[kIdleStamps / 2]) / (kIdleStamps / 2));
    for (size_t at = 0; at < intervals.size(); ++at) {
      intervals[at].push_back(clock[kIdleStamps + at + 1] - clock[kIdleStamps + at]);
    }
  }
  device_.forgetSteps();

  const int64_t overhead = medianOf(overheads);
  std::vector<TimedLaunch> launches;
  launches.reserve(intervals.size());
  for (size_t at = 0; at < intervals.size(); ++at) {
    launches.push_back({statements_[at], std::max<int64_t>(medianOf(intervals[at]) - overhead, 0)});
  }
  return launches;
}

}  // namespace partita::runtime
