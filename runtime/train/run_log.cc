#include "runtime/train/run_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <iomanip>
#include <tuple>
#include <utility>

#include "base/support/files.h"
#include "base/support/numbers.h"
#include "base/support/text.h"
#include "runtime/core/input_checks.h"

namespace partita::runtime {
namespace {

// The shortest text that gives the same f32. JSON has no NaN or infinity.
std::string jsonNumber(double value) {
  return std::isfinite(value) ? shortestText(static_cast<float>(value)) : "null";
}

std::string clockTime(double seconds) {
  constexpr double kLongest = 1e15;
  const int64_t whole = std::llround(std::min(seconds, kLongest));
  return concat(whole / 3600, ':', std::setfill('0'), std::setw(2), whole / 60 % 60, ':',
                std::setw(2), whole % 60);
}

// A link, such as /dev/stdout, is only ever appended to.
int openLog(const std::filesystem::path& path, bool appends) {
  std::error_code ignored;
  if (!appends && is_regular_file(symlink_status(path, ignored)) && file_size(path) > 0) {
    std::filesystem::path aside = path;
    for (int number = 1; exists(symlink_status(aside, ignored)); ++number) {
      aside = concat(path.string(), '.', number);
    }
    if (access(path.c_str(), W_OK) != 0 || std::rename(path.c_str(), aside.c_str()) != 0) return -1;
  }
  return open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
}

}  // namespace

StepLog::StepLog(const std::filesystem::path& path, bool appends)
    : name_(printable(path.string())), descriptor_(openLog(path, appends)) {
  if (descriptor_ < 0) refuse("--log ", name_, ": cannot be written: ", std::strerror(errno));
}

StepLog::~StepLog() { close(descriptor_); }

void StepLog::add(const StepReport& report, double learningRate) {
  const double norm = report.gradientNorm.value_or(0);
  const std::string line =
      concat("{\"step\": ", report.step, ", \"loss\": ", jsonNumber(report.loss),
             ", \"grad_norm\": ", jsonNumber(norm), ", \"lr\": ", jsonNumber(learningRate),
             report.expertLoad ? ", \"expert_load\": " + jsonNumber(*report.expertLoad) : "",
             std::isfinite(norm) ? "" : ", \"skipped\": true", "}\n");
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t written = write(descriptor_, rest.data(), rest.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) {
      const int code = errno;
      // A resumed run must not append to half a line.
      const auto half = static_cast<off_t>(line.size() - rest.size());
      if (half > 0) std::ignore = ftruncate(descriptor_, lseek(descriptor_, 0, SEEK_END) - half);
      fail("--log ", name_, ": writing failed: ", std::strerror(code));
    }
    rest.remove_prefix(written);
  }
}

void EvaluationSums::add(const StepReport& report) {
  step_ = report.step;
  count_ += report.count;
  loss_ += report.loss * static_cast<double>(report.count);
  if (report.correct) correct_ = correct_.value_or(0) + *report.correct;
  terms_.resize(report.terms.size());
  for (size_t at = 0; at < terms_.size(); ++at) {
    terms_[at].first += report.terms[at].first;
    terms_[at].second += report.terms[at].second;
  }
}

std::string EvaluationSums::toJson() const {
  const auto mean = [&](double sum) {
    return jsonNumber(count_ == 0 ? NAN : sum / static_cast<double>(count_));
  };
  double ofTerms = 0;
  for (const auto& [sum, count] : terms_) ofTerms += sum / static_cast<double>(count);
  return concat("{\"step\": ", step_,
                ", \"eval_loss\": ", terms_.empty() ? mean(loss_) : jsonNumber(ofTerms),
                correct_ ? ", \"eval_accuracy\": " + mean(static_cast<double>(*correct_)) : "",
                ", \"eval_count\": ", count_, "}");
}

ProgressMeter::ProgressMeter(const Manifest& manifest, const BatchFormat& format, int64_t lastStep)
    : lastStep_(lastStep), unitsInExample_(format.columns()[0].rowsPerExample) {
  for (const Column& column : format.columns()) {
    const Shape shape = column.shapeFor(1);
    if (shape.size() != 2 || isFloat(column.type()) || !smallestTable(manifest, column.name())) {
      continue;
    }
    unit_ = "tokens";
    unitsInExample_ = elementCount(shape);
    break;
  }
}

std::optional<std::string> ProgressMeter::add(const StepReport& report, int64_t examples,
                                              Clock::time_point ended) {
  constexpr std::chrono::milliseconds kInterval(250);
  ++steps_;
  examples_ += examples;
  std::optional<std::string> line;
  if (!isWarm_ || report.step == lastStep_ || ended - shown_ >= kInterval) {
    shown_ = ended;
    const double seconds = std::max(std::chrono::duration<double>(ended - start_).count(), 1e-6);
    const double speed = static_cast<double>(examples_ * unitsInExample_) / seconds;
    const double left = static_cast<double>(lastStep_ - report.step) / static_cast<double>(steps_);
    const std::string load = report.expertLoad ? concat("  expert load ", std::fixed,
                                                        std::setprecision(2), *report.expertLoad)
                                               : "";
    line = concat("step ", report.step, "/", lastStep_, "  loss ", std::setprecision(4),
                  report.loss, load, "  ", std::fixed, std::setprecision(speed < 10 ? 2 : 0), speed,
                  " ", unit_, "/s  ", clockTime(left * seconds), " left");
  }
  // The first step also starts the libraries.
  if (!std::exchange(isWarm_, true)) {
    start_ = ended;
    steps_ = examples_ = 0;
  }
  return line;
}

}  // namespace partita::runtime
