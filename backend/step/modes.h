#pragma once

#include "backend/step/schedule.h"

namespace partita::backend {

// Before fusing, so that no kernel of theirs takes on work that training needs.
void markOnlyEvaluated(LocalGraph& graph, const Stages& stages);

// A training step also evaluates. This gives each of a stage's statements the modes whose results
// need it, and makes sure that none reads a weight that an earlier one has changed.
void assignModes(const LocalGraph& graph, const Stages& stages, Statements& statements);

}  // namespace partita::backend
