#pragma once

namespace partita::opt {

// Gives each pass, each phase and the interpreter a flag.
void registerPassesAndPhases();

}  // namespace partita::opt
