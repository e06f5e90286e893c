#pragma once

// For each pass of passes.td, createNAME() and, if it has options, NAMEOptions.

#include "base/layout/narrow.h"
#include "base/program/training.h"
#include "passes/pass_kinds.h"

namespace partita::passes {

#define GEN_PASS_DECL
#include "passes/passes.h.inc"

}  // namespace partita::passes
