#pragma once

#include "passes/plan/pricer.h"

namespace partita::passes {

// One strategy an op and one held layout a value.
struct Assignment {
  std::vector<Catalog::LayoutId> ops;
  std::vector<Catalog::LayoutId> values;
};

// All of a plan that follows from the assignment.
Plan describePlan(const Decisions& decisions, const Assignment& assignment, Catalog& catalog,
                  Pricer& pricer);

}  // namespace partita::passes
