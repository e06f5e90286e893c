#pragma once

// One thread's work on strips. It is written once, and built for each kind of vector unit.

#include <span>

#include "base/layout/shape.h"
#include "runtime/devices/cpu/strips/stored_rows.h"

namespace partita::runtime {

// No kernel takes more rows of the left operand, or more strips, at once.
constexpr int64_t kMostTileRows = 6, kMostTileStrips = 4;

// totals[row, column] is the sum of a[row, step] * weights[column, step]. If it is reversed, which
// only narrow weights may be, it is that of a[row, step] * weights[step, column].
struct StripProduct {
  StoredRows weights;
  bool isReversed = false;
  const void* a = nullptr;
  int64_t pitchA = 0, rows = 0;

  int64_t depth() const { return isReversed ? weights.count : weights.length; }
  int64_t columns() const { return isReversed ? weights.length : weights.count; }
};

// Some of a product's columns, sixteen at a time.
struct StripPart {
  int64_t firstStrip = 0, strips = 0;
  // With room for whole tiles: kMostTileRows more rows, and kMostTileStrips more strips.
  float* totals = nullptr;
  int64_t pitch = 0;
  bool keepsOperand = false;  // This thread's last part was of the same product.
  // Arrays that lie as the result does, from this part's first element. The caller is about to use
  // them, so they are fetched meanwhile. Either may be null.
  const std::byte* wanted[2] = {};
  int64_t wantedPitch = 0, wantedWidth = 0;  // Both in bytes: of a row, and of an element.
};

constexpr int64_t kMostPagedRows = 8 * kMostTileRows;

struct PagedRow {
  const void* query;
  void* out;
  Range keys;  // The positions that it sees. Neither end falls from row to row.
  float sink;
};

// Some queries that attend to one head's pages.
struct PagedRows {
  DType type = DType::F32;
  int64_t width = 0;
  float scale = 1, softCap = 0;
  const std::byte *keys = nullptr, *values = nullptr;  // This head's, in the page with number 0.
  const int32_t* pages = nullptr;
  int64_t pageStride = 0;  // In bytes.
  const PagedRow* rows = nullptr;
  int64_t count = 0;  // From 1 to kMostPagedRows.
};

struct StripKernels {
  const char* name;
  // The product's depth may not be 0.
  void (*multiply)(const StripProduct& product, const StripPart& part);
  // Writes the strip that some plain rows make. Rows and bytes that there are not become zeros.
  void (*interleave)(const StoredRows& rows, int64_t strip, std::byte* out);
  void (*attend)(const PagedRows& problem);
};

// Those that this processor can run, the fastest first.
std::span<const StripKernels> stripKernels();

StripKernels avx512StripKernels();
StripKernels avx2StripKernels();

}  // namespace partita::runtime
