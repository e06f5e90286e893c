#pragma once

// Which keys the queries of one head see, by position, by document and by padding. Kernels walk
// over no others, so that their work follows the documents' lengths.

#include "runtime/kernels/attention_indexing.h"

namespace partita::kernels {

// [begin, end), which is empty unless begin < end.
struct Positions {
  int64_t begin, end;

  PARTITA_INLINE Positions within(const Positions& other) const {
    return {maximum(begin, other.begin), minimum(end, other.end)};
  }
  PARTITA_INLINE bool isEmpty() const { return begin >= end; }
};

// The documents of one head's queries, or of its keys.
class Documents {
 public:
  PARTITA_INLINE Documents(const runtime::Attention& problem,
                           const runtime::AttentionIntegers<int32_t>& all, int64_t head,
                           int64_t count)
      : numbers_(all.values ? all.values + headOffset(problem, all.strides, head) : nullptr),
        stride_(all.strides.position),
        count_(count) {}

  // Without documents, all positions are in number 0.
  PARTITA_INLINE int64_t at(int64_t position) const {
    return numbers_ ? numbers_[position * stride_] : 0;
  }

  // Of the documents from `first` to `last`, both included.
  PARTITA_INLINE Positions positionsOf(int64_t first, int64_t last) const {
    if (!numbers_ || count_ == 0) return {0, count_};
    // Two searches in step, so that their loads overlap.
    int64_t begin = 0, end = 0;
    for (int64_t rest = count_; rest > 1; rest -= rest / 2) {
      begin += at(begin + rest / 2 - 1) < first ? rest / 2 : 0;
      end += at(end + rest / 2 - 1) <= last ? rest / 2 : 0;
    }
    return {begin + (at(begin) < first ? 1 : 0), end + (at(end) <= last ? 1 : 0)};
  }

 private:
  const int32_t* numbers_;
  int64_t stride_, count_;
};

class Sight {
 public:
  // `head` runs over [batch, heads, groups]. The keys outside `unpadded` must have a bias of
  // -infinity.
  PARTITA_INLINE Sight(const runtime::Attention& problem, int64_t head, const Positions& unpadded)
      : problem_(problem),
        queries_(problem, problem.queryDocuments, head, problem.queries),
        keys_(problem, problem.keyDocuments, head, problem.keys),
        unpadded_(unpadded) {}

  PARTITA_INLINE int64_t documentOf(int64_t query) const { return queries_.at(query); }
  PARTITA_INLINE Positions keysOfDocument(int64_t document) const {
    return keys_.positionsOf(document, document).within(unpadded_);
  }
  // As if there were no documents and no padding.
  PARTITA_INLINE Positions bandOf(int64_t query) const {
    return {firstVisibleKey(problem_, query), endOfVisibleKeys(problem_, query)};
  }

  // From the first key that one of these queries sees to the last. There must be a query.
  PARTITA_INLINE Positions keysOf(const Positions& queries) const {
    const int64_t last = queries.end - 1;
    return keys_.positionsOf(queries_.at(queries.begin), queries_.at(last))
        .within({bandOf(queries.begin).begin, bandOf(last).end})
        .within(unpadded_);
  }

  // Likewise for the queries that see one of these keys.
  PARTITA_INLINE Positions queriesOf(const Positions& keys) const {
    const Positions shown = keys.within(unpadded_);
    if (shown.isEmpty()) return {0, 0};
    const int64_t last = shown.end - 1;
    return queries_.positionsOf(keys_.at(shown.begin), keys_.at(last))
        .within({firstSeeingQuery(problem_, shown.begin), endOfSeeingQueries(problem_, last)});
  }

  // Either may be past the end. Padding is left to the bias.
  PARTITA_INLINE bool sees(int64_t query, int64_t key) const {
    const Positions band = bandOf(query);
    return query < problem_.queries && key >= band.begin && key < band.end &&
           queries_.at(query) == keys_.at(key);
  }

 private:
  const runtime::Attention& problem_;
  Documents queries_, keys_;
  Positions unpadded_;
};

// Whether the bias, which may be null, is the same for all queries, as a padding mask is.
PARTITA_INLINE bool mayPad(const runtime::Attention& problem, const void* bias) {
  return bias && problem.bias.position == 0;
}

}  // namespace partita::kernels
