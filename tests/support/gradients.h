#pragma once

#include "base/program/training.h"
#include "tests/support/graphs.h"

namespace partita::testing {

// Replaces the graph's outputs by an MSE loss on all its floating ones, end to end, and adds
// random labels to `inputs`. Returns false, having changed nothing, if there are none, or no
// floating input.
bool attachLossToAllOutputs(Graph& graph, ir::NamedTensors& inputs, std::mt19937& random);

// Within 2e-4 of the largest of all the gradients, since some are zero but for rounding.
::testing::AssertionResult areCloseGradients(const ir::NamedTensors& have,
                                             const ir::NamedTensors& want);

// A step that returns the loss and the gradients.
inline TrainingJob gradientJob(Recompute recompute = Recompute::None) {
  return {.optimizer = Optimizer::None, .recompute = recompute};
}

}  // namespace partita::testing
