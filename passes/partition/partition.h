#pragma once

#include "ir/pass/guarded_pass.h"

namespace partita::passes {

// From a planned graph to one of local shapes and collectives. Attention is the only composite that
// is left. An op with no strategy runs whole on every device.
PassList partitionPasses();
// As `partita-partition`.
void registerPartitionPasses();

}  // namespace partita::passes
