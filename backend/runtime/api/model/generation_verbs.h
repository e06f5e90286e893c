#pragma once

#include "backend/runtime/api/model/call.h"

namespace partita::runtime {

// Serves the verbs behind partita/generation.h. False if the call's is none of them.
bool serveGenerationVerb(Call& call);

}  // namespace partita::runtime
