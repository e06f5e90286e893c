#pragma once

#include <span>

#include "runtime/core/weights/weights.h"

namespace partita::runtime {

// Takes some rows, and their offset in bytes among all of a slice's.
using RowSink = std::function<void(int64_t offset, std::span<const uint8_t> rows)>;

// Makes a rank's ProgramWeight::heldRows, a few at a time. A scale comes from its whole group of
// columns, however few of those the slice has. `given` and `own` are as in uploadSlice.
void makeNarrowSlice(const ProgramWeight& weight, const Slice& slice, const SourceOfSlice& given,
                     FolderWeights& own, const RowSink& sink);

}  // namespace partita::runtime
