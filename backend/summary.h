#pragma once

#include "backend/step/dialect.h"

namespace partita::backend {

// Of a step whose buffers are planned.
Summary summarize(step::ProgramOp program);

}  // namespace partita::backend
