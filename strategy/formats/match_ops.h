#pragma once

#include <optional>
#include <vector>

#include "strategy/plan/plan.h"

namespace partita {

// Whether the op is an entry of MindSpore's, which names a parameter and no op of a model.
bool isKeyedByParameter(const PlannedOp& op);

// For each of `ops`, the one of `saved` that stands for it: by name, and then by a parameter that
// both read. Only names, kinds and parameters count, and an empty kind suits any. As in MindSpore,
// an entry that is keyed by a parameter stands for all its readers of that type.
std::vector<std::optional<size_t>> matchOps(const std::vector<PlannedOp>& saved,
                                            const std::vector<PlannedOp>& ops);

}  // namespace partita
