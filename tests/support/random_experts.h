#pragma once

#include "tests/support/term_pool.h"

namespace partita::testing {

// Passes one of the pool's values through a mixture of experts, of a form that it draws. The router
// chooses by scores that no rounding led to, so that every device and layout chooses alike.
void addExpertLayer(TermPool& pool, ir::Builder& builder);

// As buildRandomGraph, but with no expert layers.
ir::NamedTensors buildRandomDenseGraph(Graph& graph, std::mt19937& random);

}  // namespace partita::testing
