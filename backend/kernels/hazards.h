#pragma once

#include <algorithm>

#include "llvm/ADT/DenseMap.h"

namespace partita::backend {

// Where each buffer was last written and read, on a walk through a list of statements. An access is
// a buffer, and whether it is written.
class Hazards {
 public:
  void note(const void* buffer, bool isWritten, int64_t position) {
    int64_t& last = (isWritten ? written_ : read_)[buffer];
    last = std::max(last, position);
  }
  // Nothing later moves before this place.
  void fence(int64_t position) { fence_ = position; }

  // The last place that the access must not move before, or -1.
  int64_t lastNeededBy(const void* buffer, bool isWritten) const {
    return std::max(
        {fence_, written_.lookup_or(buffer, -1), isWritten ? read_.lookup_or(buffer, -1) : -1});
  }

 private:
  llvm::DenseMap<const void*, int64_t> written_, read_;
  int64_t fence_ = -1;
};

}  // namespace partita::backend
