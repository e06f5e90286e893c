#include "strategy/plan/plan.h"

#include <iomanip>

#include "base/support/error.h"

namespace partita {
namespace {

// As Python writes a tuple.
std::string tupleOf(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ",") + item;
  return "(" + text + (items.size() == 1 ? ",)" : ")");
}

std::string withThreeDigits(double value, const char* unit) {
  return concat(std::fixed,
                std::setprecision(value < 10    ? 2
                                  : value < 100 ? 1
                                                : 0),
                value, " ", unit);
}

}  // namespace

std::string toString(const Tuples& tuples) {
  std::vector<std::string> operands;
  for (const Shape& tuple : tuples) {
    std::vector<std::string> counts;
    for (int64_t count : tuple) counts.push_back(std::to_string(count));
    operands.push_back(tupleOf(counts));
  }
  return tupleOf(operands);
}

const char* nameOf(Source source) {
  constexpr const char* kNames[] = {"user", "checkpoint", "search", "default"};
  return kNames[static_cast<int>(source)];
}

const char* nameOf(Phase phase) {
  if (phase == Phase::Forward) return "forward";
  return phase == Phase::Backward ? "backward" : "update";
}

std::string formatBytes(int64_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  auto value = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    value /= 1024;
    if (value < 1024) return withThreeDigits(value, unit);
  }
  return withThreeDigits(value / 1024, "TiB");
}

std::string formatSeconds(double seconds) {
  if (seconds < 1e-3) return withThreeDigits(seconds * 1e6, "us");
  return seconds < 1 ? withThreeDigits(seconds * 1e3, "ms") : withThreeDigits(seconds, "s");
}

}  // namespace partita
