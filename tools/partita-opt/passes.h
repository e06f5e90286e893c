#pragma once

#include "passes/pass_kinds.h"
#include "passes/plan/plan_graph.h"

namespace partita::opt {

#define GEN_PASS_DECL
#include "tools/partita-opt/passes.h.inc"

}  // namespace partita::opt
