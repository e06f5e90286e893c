#pragma once

// The rules of runtime/core/expert_calls.h that both targets follow.

#include <cstring>

#include "base/program/routing.h"
#include "runtime/kernels/math.h"

namespace partita::kernels {

constexpr int64_t kAboveEveryScore = INT64_MAX, kBelowEveryScore = -1;

// Of two scores, top-k takes the one with the larger key first. The index is below 2^31 - 1.
PARTITA_INLINE int64_t scoreKey(float score, int64_t index) {
  constexpr uint32_t kSign = uint32_t{1} << 31;
  uint32_t bits = 0;
  if (score != 0) memcpy(&bits, &score, sizeof(bits));  // The two zeros tie.
  const uint32_t order = isNan(score) ? ~uint32_t{0} : bits >= kSign ? ~bits : bits | kSign;
  return int64_t{order} << 31 | (INT32_MAX - 1 - index);
}

PARTITA_INLINE int64_t indexOfScore(int64_t key) { return INT32_MAX - 1 - (key & INT32_MAX); }

// The expert for which a token's slot makes a row, or -1 if it makes none.
PARTITA_INLINE int32_t expertOfSlot(const int64_t* tokenChoices, int64_t slot, int64_t experts) {
  const int64_t expert = tokenChoices[slot];
  if (expert < 0 || expert >= experts) return -1;
  for (int64_t earlier = 0; earlier < slot; ++earlier) {
    if (tokenChoices[earlier] == expert) return -1;
  }
  return static_cast<int32_t>(expert);
}

// Where the parts of a routing's table lie.
template <class Entry>
struct RoutingTable {
  int64_t tokens, slots, experts;
  Entry *count, *firstRows, *tokenOfRow, *expertOfRow, *rowOfSlot, *scratch;
};

template <class Entry>
RoutingTable<Entry> partsOf(const Routing& routing, Entry* table) {
  return {routing.tokens,
          routing.slots,
          routing.experts,
          table,
          table + routing.firstRows(),
          table + routing.tokenOfRow(),
          table + routing.expertOfRow(),
          table + routing.rowOfSlot(),
          table + routing.scratch()};
}

}  // namespace partita::kernels
