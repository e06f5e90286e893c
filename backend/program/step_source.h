#pragma once

#include "backend/program/buffer_plan.h"

namespace partita::backend {

// The whole of step.cc or step.cu. Runs of statements that differ only in their buffers become
// loops, so that its length does not grow with the number of layers.
std::string stepSource(const LocalGraph& graph, const Schedule& schedule, const BufferPlan& buffers,
                       Target target, uint32_t manifestChecksum);

}  // namespace partita::backend
