#pragma once

#include "compiler/import/torch/format/program.h"

namespace partita::torch_import {

// What a program computes, whatever its sizes and its mode. See graph_summary.h.
std::vector<std::string> stepsOf(const Graph& graph);

}  // namespace partita::torch_import
