#pragma once

#include "backend/step/dialect.h"

namespace partita::backend {

// The whole of step.cc or step.cu, for all stages of a finished step.
std::string stepSource(step::ProgramOp program, Target target, uint32_t manifestChecksum);

}  // namespace partita::backend
