#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/cli/flag_table.h"
#include "runtime/train/data_mark.h"

namespace partita::runtime {

// What a weight checkpoint holds of a run, beside the step number.
struct SavedRun {
  GivenFlags flags;
  std::optional<DataMark> data;
  int64_t step = 0;  // Only read: the session writes it.
};

// Keeps only the flags that a resumed run takes over, with absolute paths.
std::string toJson(const SavedRun& run);
SavedRun parseSavedRun(const std::string& json);

}  // namespace partita::runtime
