#include "runtime/devices/cpu/packed_weights.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/layout/shape.h"
#include "runtime/devices/cpu/strips/strip_kernels.h"
#include "runtime/devices/cpu/strips/thread_buffer.h"
#include "runtime/kernels/cpu_threads.h"

namespace partita::runtime {
namespace {

// The rows that a product reads. A float weight that lies the other way is transposed first.
StoredRows plainRowsOf(const Matmul& p, const void* b) {
  StoredRows rows{static_cast<const std::byte*>(b), p.type, p.narrowB, p.n, p.k, p.pitchB};
  if (!p.narrowB.isNarrow()) {
    rows.pitch = (p.transposeB ? p.pitchB : p.k) * byteWidth(p.type);
  } else if (!p.transposeB) {
    std::swap(rows.count, rows.length);
  }
  return rows;
}

bool isDense(const Matmul& p) {
  const StoredRows rows = plainRowsOf(p, nullptr);
  return rows.pitch == rows.rowBytes() && rows.pitch % kWordBytes == 0 &&
         (p.transposeB || p.narrowB.isNarrow() || p.pitchB == p.n);
}

// Whether the strips of `part`, and its rows after them, are also those of `whole`.
bool sharesStrips(const StoredRows& part, const StoredRows& whole) {
  const int64_t offset = part.first - whole.first;
  if (part.pitch != whole.pitch || offset < 0 || offset % (kStripRows * whole.pitch) != 0)
    return false;
  const int64_t end = offset / whole.pitch + part.count;
  return end == whole.count || (end < whole.count && end % kStripRows == 0);
}

// The caller has promised that the memory is the device's to rearrange.
std::byte* writable(const std::byte* weight) { return const_cast<std::byte*>(weight); }

template <class T>
void transposeInPlace(std::byte* matrix, int64_t rows, int64_t columns) {
  constexpr int64_t kBlock = 32;
  const auto copy = std::make_unique_for_overwrite<T[]>(rows * columns);
  std::memcpy(copy.get(), matrix, rows * columns * sizeof(T));
  const T* from = copy.get();
  T* to = reinterpret_cast<T*>(matrix);
  kernels::inParallel(columns, 2 * rows, [=](int64_t begin, int64_t end) {
    for (int64_t left = begin; left < end; left += kBlock) {
      for (int64_t top = 0; top < rows; top += kBlock) {
        for (int64_t column = left; column < std::min(left + kBlock, end); ++column) {
          for (int64_t row = top; row < std::min(top + kBlock, rows); ++row)
            to[column * rows + row] = from[row * columns + column];
        }
      }
    }
  });
}

void transposeInPlace(const StoredRows& of, int64_t rows, int64_t columns) {
  byteWidth(of.type) == kWordBytes ? transposeInPlace<uint32_t>(writable(of.first), rows, columns)
                                   : transposeInPlace<uint16_t>(writable(of.first), rows, columns);
}

// Replaces each whole strip's bytes by what `rearrange` makes of them.
template <class Rearrange>
void rearrangeStrips(const StoredRows& rows, const Rearrange& rearrange) {
  const int64_t bytes = kStripRows * rows.pitch;
  kernels::inParallel(rows.count / kStripRows, bytes, [&](int64_t begin, int64_t end) {
    std::byte* spare = threadBytes(ThreadBuffer::Strips, bytes);
    for (int64_t strip = begin; strip < end; ++strip) {
      rearrange(strip, spare);
      std::memcpy(writable(rows.stripAt(strip)), spare, bytes);
    }
  });
}

void readPackedRow(const StoredRows& rows, int64_t row, std::byte* out) {
  const std::byte* words = rows.stripAt(row / kStripRows) + row % kStripRows * kWordBytes;
  for (int64_t word = 0; word < rows.pitch / kWordBytes; ++word)
    std::memcpy(out + word * kWordBytes, words + word * kLineBytes, kWordBytes);
}

}  // namespace

bool suitsStrips(const Matmul& problem) {
  if (problem.k == 0 || problem.transposeA) return false;
  if (problem.narrowB.isNarrow()) return true;
  if (problem.n < kStripRows / 2) return false;
  if (problem.mayPackB && isDense(problem)) return true;
  // Strips must then be made at each call. With more rows of f32, sgemm is a little faster.
  constexpr int64_t kMostRowsOfFloats = 64;
  return problem.transposeB && (problem.type != DType::F32 || problem.m <= kMostRowsOfFloats);
}

StoredRows PackedWeights::rowsOf(const Matmul& problem, const void* b) {
  StoredRows rows = plainRowsOf(problem, b);
  const bool transposes = !problem.transposeB && !rows.narrow.isNarrow();
  if (const auto at = firstEndingAfter(rows.first); at != weights_.end() && isDense(problem)) {
    const auto& [packed, wasTransposed] = at->second;
    const bool isWhole = rows.first == packed.first && rows.count == packed.count;
    if (wasTransposed == transposes && (isWhole || !transposes) && sharesStrips(rows, packed)) {
      rows.strips = rows.count / kStripRows;
      return rows;
    }
  }
  restoreFor(problem, b, 1);
  if (!problem.mayPackB || !isDense(problem)) return rows;
  if (transposes) transposeInPlace(rows, rows.length, rows.count);
  const auto interleave = stripKernels().front().interleave;
  rearrangeStrips(rows, [&](int64_t strip, std::byte* out) { interleave(rows, strip, out); });
  rows.strips = rows.count / kStripRows;
  weights_[rows.first] = {rows, transposes};
  return rows;
}

PackedWeights::Weights::const_iterator PackedWeights::firstEndingAfter(
    const std::byte* address) const {
  const auto next = weights_.upper_bound(address);
  return next != weights_.begin() && std::prev(next)->second.end() > address ? std::prev(next)
                                                                             : next;
}

void PackedWeights::restore(const void* first, int64_t bytes) {
  const auto* begin = static_cast<const std::byte*>(first);
  for (auto at = firstEndingAfter(begin); at != weights_.end() && at->first < begin + bytes;
       at = weights_.erase(at)) {
    const StoredRows& rows = at->second.rows;
    rearrangeStrips(rows, [&](int64_t strip, std::byte* out) {
      for (int64_t row = 0; row < kStripRows; ++row)
        readPackedRow(rows, strip * kStripRows + row, out + row * rows.pitch);
    });
    if (at->second.wasTransposed) transposeInPlace(rows, rows.count, rows.length);
  }
}

void PackedWeights::restoreFor(const Matmul& p, const void* b, int64_t entries) {
  const int64_t rows = p.transposeB ? p.n : p.k;
  const int64_t row = p.narrowB.isNarrow() ? p.narrowB.rowBytes() : p.transposeB ? p.k : p.n;
  if (entries > 0 && rows > 0 && row > 0)
    restore(b, ((entries - 1) * p.strideB + (rows - 1) * p.pitchB + row) * unitOfB(p));
}

void PackedWeights::readRow(const void* row, int64_t bytes, void* out) const {
  const auto* address = static_cast<const std::byte*>(row);
  if (const auto at = firstEndingAfter(address); at != weights_.end() && at->first <= address) {
    const StoredRows& rows = at->second.rows;
    if (const int64_t index = (address - rows.first) / rows.pitch; index < rows.strips * kStripRows)
      return readPackedRow(rows, index, static_cast<std::byte*>(out));
  }
  std::memcpy(out, row, bytes);
}

}  // namespace partita::runtime
