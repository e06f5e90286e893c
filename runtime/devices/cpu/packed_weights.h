#pragma once

#include <map>

#include "runtime/core/step.h"
#include "runtime/devices/cpu/strips/stored_rows.h"

namespace partita::runtime {

// Whether the product runs on strips, and not on oneDNN's sgemm.
bool suitsStrips(const Matmul& problem);

// The bytes that b's pitch and stride count in.
inline int64_t unitOfB(const Matmul& problem) {
  return problem.narrowB.isNarrow() ? 1 : byteWidth(problem.type);
}

// Turns a weight into strips when a product first reads it, in the memory that it has. Whoever else
// touches that memory asks for its plain order back.
class PackedWeights {
 public:
  // The right operand of a problem that suits strips, packed if the problem allows that.
  StoredRows rowsOf(const Matmul& problem, const void* b);
  // Undoes the packing of every weight that has any of these bytes.
  void restore(const void* first, int64_t bytes);
  // Likewise, for the first batch entries of a problem's right operand.
  void restoreFor(const Matmul& problem, const void* b, int64_t entries);
  // Copies the row that would lie at `row` if nothing were packed.
  void readRow(const void* row, int64_t bytes, void* out) const;

 private:
  struct Packed {
    StoredRows rows;
    bool wasTransposed = false;  // It lay as [length, count].

    const std::byte* end() const { return rows.first + rows.count * rows.pitch; }
  };
  using Weights = std::map<const std::byte*, Packed>;

  Weights::const_iterator firstEndingAfter(const std::byte* address) const;

  Weights weights_;
};

}  // namespace partita::runtime
