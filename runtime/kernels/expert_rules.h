#pragma once

// The rules of runtime/core/expert_calls.h that both targets follow.

#include <cstring>

#include "base/support/error.h"
#include "runtime/core/expert_calls.h"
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
  if (routing.mostRows() > INT32_MAX) {
    fail("a rank's experts cannot take ", routing.mostRows(), " rows; use more microbatches");
  }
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

// Where a row's elements start in the array that it is moved to or from.
PARTITA_INLINE int64_t placeOfRow(const runtime::RowMove& move,
                                  const RoutingTable<const int32_t>& table, int64_t row) {
  return table.expertOfRow[row] * move.expertStride + table.tokenOfRow[row] * move.tokenStride;
}

// One expert's part of a grouped product: out[m,n] = a[m,k] * b[k,n], from these offsets on.
struct ExpertProduct {
  int64_t m, n, k;
  int64_t a, b, out;
};

PARTITA_INLINE bool givesWeights(const runtime::GroupedMatmul& p) {
  return p.form == runtime::GroupedMatmul::Form::Weights;
}
PARTITA_INLINE bool transposesB(const runtime::GroupedMatmul& p) {
  return p.transposeB && !givesWeights(p);
}

// If the product gives weights, its `a` is stored transposed.
PARTITA_INLINE ExpertProduct productOfExpert(const runtime::GroupedMatmul& p,
                                             const int32_t* firstRows, int64_t expert) {
  const int64_t first = firstRows[expert], rows = firstRows[expert + 1] - first;
  const int64_t weights = expert * p.expertStride;
  if (givesWeights(p)) return {p.k, p.n, rows, first * p.pitchA, first * p.pitchB, weights};
  return {rows, p.n, p.k, first * p.pitchA, weights, first * p.pitchOut};
}

// The part that makes up to `count` columns of the result, from `first` on.
PARTITA_INLINE ExpertProduct columnsOf(const runtime::GroupedMatmul& p, ExpertProduct product,
                                       int64_t first, int64_t count) {
  product.n = minimum(count, product.n - first);
  product.b += transposesB(p) ? first * p.pitchB : first;
  product.out += first;
  return product;
}

// Calls `visit` with values of the rows' and the array's types. `visitFloat` is the target's.
template <class VisitFloat, class Visitor>
void visitMoveTypes(const runtime::RowMove& move, const VisitFloat& visitFloat,
                    const Visitor& visit) {
  if (move.rowType == move.arrayType) {
    visitFloat(move.rowType, [&](auto both) { visit(both, both); });
  } else if (move.rowType == DType::F32) {
    visitFloat(move.arrayType, [&](auto array) { visit(float{}, array); });
  } else if (move.arrayType == DType::F32) {
    visitFloat(move.rowType, [&](auto row) { visit(row, float{}); });
  } else {
    fail("rows of ", nameOf(move.rowType), " cannot be moved to or from ", nameOf(move.arrayType));
  }
}

}  // namespace partita::kernels
