#pragma once

#include <cstdint>
#include <filesystem>

#include "runtime/core/ranks.h"

namespace partita::runtime {

struct SaveSizes {
  int64_t own = 0;       // Bytes that this rank writes in a save.
  int64_t replaced = 0;  // Those of the checkpoint that is there. Only rank 0's count.
  bool repeats = false;  // A later save then needs room beside the first.
};

// Collective. Refuses saves to `checkpoint` that its disk, a quota or a limit on files' sizes has
// no room for. `trials` is a folder in it.
void requireRoom(const Ranks& ranks, const std::filesystem::path& checkpoint,
                 const std::filesystem::path& trials, const SaveSizes& sizes);

}  // namespace partita::runtime
