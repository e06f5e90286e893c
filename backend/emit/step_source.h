#pragma once

#include "backend/step/buffer_plan.h"

namespace partita::backend {

// The whole of step.cc or step.cu, for all stages.
std::string stepSource(const LocalGraph& graph, const Stages& stages, const Schedule& schedule,
                       const std::vector<BufferPlan>& buffers, Target target,
                       uint32_t manifestChecksum);

}  // namespace partita::backend
