#pragma once

#include <cstdint>

#include "runtime/kernels/math.h"

namespace partita::runtime {

enum class Direction { Pack, Unpack };

// An [outer, rows, rowBytes] array cut by rows into one piece for each member of a group, and
// where those pieces lie once each is packed into contiguous bytes.
struct Pieces {
  int64_t outer = 1;
  int64_t rowBytes = 1;
  // The members hold slices [firstPart, firstPart + count) of `parts` of a dimension of `size`.
  int64_t size = 1, parts = 1, firstPart = 0, count = 1;
  // Bytes from one packed piece to the next; 0 leaves no gaps.
  int64_t pitch = 0;

  PARTITA_INLINE int64_t firstRow(int64_t member) const {
    return size * (firstPart + member) / parts - size * firstPart / parts;
  }
  // The bytes of one outer index, in the array and in a member's piece.
  PARTITA_INLINE int64_t arrayRun() const { return firstRow(count) * rowBytes; }
  PARTITA_INLINE int64_t run(int64_t member) const {
    return (firstRow(member + 1) - firstRow(member)) * rowBytes;
  }
  PARTITA_INLINE int64_t bytes(int64_t member) const { return outer * run(member); }
  // Pieces differ by at most one row.
  PARTITA_INLINE int64_t largestBytes() const {
    return outer * ((firstRow(count) + count - 1) / count) * rowBytes;
  }
  PARTITA_INLINE int64_t packedOffset(int64_t member) const {
    return pitch != 0 ? member * pitch : outer * firstRow(member) * rowBytes;
  }
  PARTITA_INLINE bool areEqual() const { return firstRow(count) % count == 0; }
};

}  // namespace partita::runtime
