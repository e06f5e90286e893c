#pragma once

// Where a run is in its data, and enough of that data to know it again.

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/train/data_order.h"

namespace partita::runtime {

class Table;

// A file, or .npy files side by side.
struct PartMark {
  int64_t examples = 0;
  std::vector<uint32_t> samples;  // Checksums of evenly spaced rows, from the first to the last.
};

struct DataMark {
  DataPosition position;
  int64_t examples = 0;
  uint32_t firstExample = 0;  // A checksum.
  // A checkpoint may lack these two.
  std::vector<PartMark> parts;
  std::optional<EpochOrder> order;  // Of the position's epoch.
};

// At the table's start.
DataMark markOf(Table& table);

// The runs of `table` that hold the rows that `saved` was in, in their former order. Files may have
// been moved, joined, added or put in another order, and may have grown or had a few rows mended.
// Nothing if any is missing.
std::optional<std::vector<Range>> findRows(Table& table, const DataMark& now,
                                           const DataMark& saved);

}  // namespace partita::runtime
