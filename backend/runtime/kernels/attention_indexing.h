#pragma once

#include "backend/runtime/kernels/math.h"
#include "backend/runtime/step.h"

namespace partita::kernels {

// A query sees keys [firstVisibleKey, endOfVisibleKeys), which may be empty. Neither bound falls
// as the query's index grows.
PARTITA_INLINE int64_t firstVisibleKey(const runtime::Attention& problem, int64_t query) {
  if (!problem.causal || problem.window == 0) return 0;
  return maximum<int64_t>(0, problem.firstQuery + query - problem.window + 1);
}

PARTITA_INLINE int64_t endOfVisibleKeys(const runtime::Attention& problem, int64_t query) {
  if (!problem.causal) return problem.keys;
  return minimum<int64_t>(problem.keys, problem.firstQuery + query + 1);
}

// Where a query head's rows start. `index` runs over [batch, heads, groups].
PARTITA_INLINE int64_t headOffset(const runtime::Attention& problem,
                                  const runtime::AttentionStrides& strides, int64_t index) {
  const int64_t keyHead = index / problem.groups;
  return keyHead / problem.heads * strides.batch + keyHead % problem.heads * strides.head +
         index % problem.groups * strides.group;
}

}  // namespace partita::kernels
