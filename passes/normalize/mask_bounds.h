#pragma once

#include "passes/normalize/distances.h"

namespace partita::passes::normalize {

// How many ops of a mask are looked through.
constexpr int kMostMaskOps = 256;

// The least and the most that something may be, whatever the inputs are.
struct Bounds {
  double least = -HUGE_VAL;
  double most = HUGE_VAL;
};

// What is known of an attention op's mask at each distance between a query and a key.
class MaskBounds {
 public:
  MaskBounds(ir::AttentionOp op, Constants& constants);

  // By the index of a distance: whether such a key never gets any weight. A finite mask does that
  // only beside a key that is masked far less, which must be the query's own.
  bool hides(int64_t index) const;
  // False if every query is known to see its own key, all but unmasked.
  bool mayHideWholeRows() const { return leastOfOwn_ <= kNegligibleScore; }

  // False for a sequence so long that its bounds would take more memory than they are worth.
  bool isKnown() const { return !ofMask_.empty(); }

  Form form;
  Distances distances;

 private:
  std::vector<Bounds> boundsOf(const ir::Term& term);
  std::optional<std::vector<Bounds>> ofElementwise(const ir::Term& term);
  Bounds ofAllElements(Value value);

  Constants& constants_;
  int budget_ = kMostMaskOps;
  std::vector<Bounds> ofMask_;  // As what is added to a score.
  double leastOfOwn_ = -HUGE_VAL;
};

}  // namespace partita::passes::normalize
