#pragma once

#include "passes/normalize/constants.h"

namespace partita::passes::normalize {

// Reads constant parts of an attention mask as functions of the distance i - j between a query and
// a key. That takes time in proportion to the sequence, not to its square.
class Distances {
 public:
  // `sizes` are those of the op's factors, and of any that looking through the mask adds.
  Distances(ir::AttentionOp op, Constants& constants, Shape& sizes);

  int64_t queries() const { return queries_; }
  int64_t keys() const { return keys_; }
  int64_t count() const { return queries_ + keys_ - 1; }
  int64_t indexOf(int64_t distance) const { return distance + keys_ - 1; }
  // Whether the term has every factor of both positions.
  bool spansBoth(const ir::Term& term) const;

  // One element for each distance, or null if the term is not constant or depends on anything else.
  const ir::Tensor* profileOf(const ir::Term& term);

 private:
  std::optional<ir::Tensor> derive(const ir::Term& term);
  std::optional<ir::Tensor> ofProgression(const ir::Term& term, const Progression& progression);
  std::optional<ir::Tensor> ofElementwise(const ir::Term& term);
  std::optional<ir::Tensor> ofElements(const ir::Term& term);
  Shape stepsOf(const Factors& factors) const;

  Constants& constants_;
  Shape& sizes_;
  std::map<int, int64_t> steps_;  // What each factor of a position adds to the distance.
  int64_t queries_ = 1;
  int64_t keys_ = 1;
  int depth_ = 0;
  std::map<std::pair<const void*, Factors>, std::optional<ir::Tensor>> profiles_;
};

}  // namespace partita::passes::normalize
