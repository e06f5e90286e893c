#pragma once

// What a training run tells its user. Only rank 0 keeps these.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "runtime/train/training_session.h"

namespace partita::runtime {

// `--log`: each line is one write, so a run that is killed leaves only whole lines.
class StepLog {
 public:
  // A new run first moves an earlier log to PATH.1, or to the next number that is free.
  StepLog(const std::filesystem::path& path, bool appends);
  StepLog(const StepLog&) = delete;
  StepLog& operator=(const StepLog&) = delete;
  ~StepLog();

  void add(const StepReport& report, double learningRate);

 private:
  std::string name_;
  int descriptor_;
};

// Sums batches' means into the mean over all that they count.
class EvaluationSums {
 public:
  void add(const StepReport& report);
  std::string toJson() const;

 private:
  int64_t step_ = 0, count_ = 0;
  double loss_ = 0;
  std::optional<int64_t> correct_;
  std::vector<std::pair<double, int64_t>> terms_;
};

// Loss, speed and time left.
class ProgressMeter {
 public:
  using Clock = std::chrono::steady_clock;

  ProgressMeter(const Manifest& manifest, const BatchFormat& format, int64_t lastStep);

  // Returns a line a few times a second at most, and for the last step.
  std::optional<std::string> add(const StepReport& report, int64_t examples,
                                 Clock::time_point ended);

 private:
  int64_t lastStep_;
  const char* unit_ = "rows";
  int64_t unitsInExample_;
  Clock::time_point start_ = Clock::now(), shown_;
  int64_t steps_ = 0, examples_ = 0;  // Since `start_`.
  bool isWarm_ = false;
};

}  // namespace partita::runtime
