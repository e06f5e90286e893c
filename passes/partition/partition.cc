#include "passes/partition/partition.h"

#include "passes/partition/passes.h"

namespace partita::passes {

std::vector<GraphPass> partitionPasses() {
  return {
      {"partita-decompose-composites", "Turn composites but attention into primitives",
       decomposeComposites},
      {"partita-insert-reshards", "Give each value a layout, and make changes of layout explicit",
       insertReshards},
      {"partita-lower-reshards", "Turn reshards into local slices and collectives", lowerReshards},
      {"partita-verify-collectives", "Prove that all ranks' collectives match in order",
       verifyCollectives},
  };
}

}  // namespace partita::passes
