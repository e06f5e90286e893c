#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/train/training_session.h"

namespace partita::runtime {

// A training step finds an index outside a table only after its update, which ends the session. So
// a batch whose integers may be such indices is first evaluated, which changes nothing. They may
// also be harmless, like a label of -100, and then the same values are not suspected again.
class IndexGuard {
 public:
  // Collective: every rank gives the same whole tensors, and its slices. Throws IndexFault.
  void check(TrainingSession& session, const std::vector<LentTensor>& batch,
             const InputSlices& slices);

 private:
  // For each input, the least and the greatest value that need no evaluation.
  std::map<std::string, std::pair<int64_t, int64_t>> trusted_;
};

}  // namespace partita::runtime
