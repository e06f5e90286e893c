#include "runtime/train/data_mark.h"

#include <algorithm>

#include "runtime/train/table.h"

namespace partita::runtime {
namespace {

constexpr int64_t kSamples = 16;

std::vector<uint32_t> samplesOf(Table& table, const Range& run) {
  const int64_t count = std::min(kSamples, run.size());
  std::vector<uint32_t> samples = {table.checksumOf(run.begin)};
  for (int64_t at = 1; at < count; ++at) {
    samples.push_back(table.checksumOf(run.begin + (run.size() - 1) * at / (count - 1)));
  }
  return samples;
}

int64_t countAlike(const std::vector<uint32_t>& a, const std::vector<uint32_t>& b) {
  int64_t alike = 0;
  for (size_t at = 0; at < std::min(a.size(), b.size()); ++at) alike += a[at] == b[at];
  return alike;
}

class RowFinder {
 public:
  RowFinder(Table& table, const DataMark& now) : table_(table), now_(now), parts_(table.parts()) {}

  // Rows that follow the last ones found are the likeliest, and win a tie.
  bool find(const PartMark& wanted) {
    best_.reset();
    mostAlike_ = std::ssize(wanted.samples) / 2;
    consider(wanted, found.empty() ? 0 : found.back().end);
    for (size_t at = 0; at < parts_.size() && mostAlike_ < std::ssize(wanted.samples); ++at) {
      const PartMark& part = now_.parts[at];
      if (part.examples == wanted.examples) {
        offer(parts_[at], countAlike(part.samples, wanted.samples));
      } else if (part.samples.front() == wanted.samples.front()) {
        consider(wanted, parts_[at].begin);
      }
      if (part.samples.back() == wanted.samples.back()) {
        consider(wanted, parts_[at].end - wanted.examples);
      }
    }
    if (best_) found.push_back(*best_);
    return best_.has_value();
  }

  std::vector<Range> found;

 private:
  // Rows that were put in among the wanted ones would have moved the first or the last.
  void consider(const PartMark& wanted, int64_t begin) {
    const Range run = {begin, begin + wanted.examples};
    if (run.begin < 0 || run.end > table_.examples()) return;
    const std::vector<uint32_t> samples = samplesOf(table_, run);
    if (samples.front() != wanted.samples.front() || samples.back() != wanted.samples.back())
      return;
    offer(run, countAlike(samples, wanted.samples));
  }

  void offer(const Range& run, int64_t alike) {
    const auto overlaps = [&](const Range& other) {
      return run.begin < other.end && other.begin < run.end;
    };
    if (alike <= mostAlike_ || std::ranges::any_of(found, overlaps)) return;
    best_ = run;
    mostAlike_ = alike;
  }

  Table& table_;
  const DataMark& now_;
  std::vector<Range> parts_;
  std::optional<Range> best_;
  int64_t mostAlike_ = 0;
};

}  // namespace

DataMark markOf(Table& table) {
  DataMark mark{.examples = table.examples(), .firstExample = table.checksumOf(0)};
  for (const Range& part : table.parts()) {
    mark.parts.push_back({part.size(), samplesOf(table, part)});
  }
  return mark;
}

std::optional<std::vector<Range>> findRows(Table& table, const DataMark& now,
                                           const DataMark& saved) {
  RowFinder finder(table, now);
  for (const PartMark& part : saved.parts) {
    if (!finder.find(part)) return std::nullopt;
  }
  return finder.found;
}

}  // namespace partita::runtime
