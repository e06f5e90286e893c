#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/layout/shape.h"

namespace partita::runtime {

// Before the example that comes `taken`-th in an epoch's order. Both count from 0.
struct DataPosition {
  int64_t epoch = 0, taken = 0;
};

// Consecutive steps of one epoch.
struct Stretch {
  DataPosition start;
  int64_t steps = 0;
};

// An epoch's order. An epoch that has begun keeps it when the run resumes with more data or another
// seed, since any other would read some examples twice.
struct EpochOrder {
  std::optional<uint64_t> seed;
  int64_t block = 1;  // So many neighbours are shuffled as one.
  // The table, as runs in the order in which they became part of the epoch.
  std::vector<Range> runs;
  // The table's sizes, from the first. What each adds is shuffled by itself, after what was there.
  std::vector<int64_t> sizes;

  // The same order in a table of `examples`, of which `former` are this one's, in their order.
  EpochOrder in(const std::vector<Range>& former, int64_t examples) const;
};

// Which examples each step takes. It depends on no layout, and stores nothing for each example.
struct DataOrder {
  int64_t examples = 0;
  int64_t perStep = 1;
  int64_t epochs = 1;
  bool dropsShortBatch = false;
  std::optional<uint64_t> shuffleSeed;
  int64_t block = 1;
  // In place of what those two give for one epoch.
  std::optional<EpochOrder> begun;
  int64_t begunEpoch = 0;

  EpochOrder orderOf(int64_t epoch) const;
  // The next steps from a position, to the end of their epoch but at most `mostSteps`.
  std::optional<Stretch> stretchFrom(DataPosition position, int64_t mostSteps) const;
  int64_t stepsFrom(DataPosition position, int64_t mostSteps) const;
  DataPosition after(DataPosition position, int64_t steps) const;
  bool endsShort(const Stretch& stretch) const;
  // Runs of the table: those of `share` that exist, in the step at `position`.
  std::vector<Range> runsOf(DataPosition position, const Range& share) const;

 private:
  int64_t stepsInEpoch(int64_t taken) const;
};

}  // namespace partita::runtime
