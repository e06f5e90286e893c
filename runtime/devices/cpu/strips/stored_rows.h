#pragma once

// A weight as the CPU's products read it. A strip is sixteen stored rows with their 32-bit words
// interleaved: first each row's word 0, then each row's word 1, and so on. A vector then holds
// several rows' values for one step of a sum. So no sum is spread over lanes, and a result has the
// same bits whatever is multiplied beside it. A strip takes the bytes of its rows, scales included.

#include <cstddef>
#include <cstdint>

#include "base/layout/dtype.h"
#include "base/layout/narrow.h"

namespace partita::runtime {

constexpr int64_t kStripRows = 16, kWordBytes = 4, kLineBytes = kStripRows * kWordBytes;

struct StoredRows {
  const std::byte* first = nullptr;
  DType type = DType::F32;  // Of the other operand, and of these unless they are narrow.
  NarrowRows narrow;
  int64_t count = 0, length = 0;
  int64_t pitch = 0;   // In bytes.
  int64_t strips = 0;  // So many lie packed. The rows after them are plain.

  int64_t rowBytes() const {
    return narrow.isNarrow() ? narrow.rowBytes() : length * byteWidth(type);
  }
  int64_t rowWords() const { return (rowBytes() + kWordBytes - 1) / kWordBytes; }
  const std::byte* stripAt(int64_t index) const { return first + index * kStripRows * pitch; }
};

}  // namespace partita::runtime
