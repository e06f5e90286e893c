#pragma once

// When the backward pass wants each value of the forward pass again.

#include "passes/plan/pricing/charges.h"

namespace partita::passes {

struct Recall {
  Place place;                 // An operand, or the result of the op whose gradient reads it.
  int first = 0, last = 0;     // Moments.
  bool isForGradient = false;  // And not only for computing an op again.
};

// By value, the earliest reader first. Fills in what the step computes again, and what it saves.
std::vector<std::vector<Recall>> findRecalls(const GraphFacts& graph, StepCharges& step);

// Of a value that has recalls.
int firstMomentOf(const std::vector<Recall>& recalls);
int lastMomentOf(const std::vector<Recall>& recalls);

}  // namespace partita::passes
