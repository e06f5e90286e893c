#pragma once

#include <cstdint>

#include "runtime/core/step.h"

namespace partita::runtime {

// All of a compiled folder's executable. Returns its exit status. The name is unmangled because the
// folder's build gives it to the linker.
extern "C" int partitaProgramMain(int argc, char** argv, void (*step)(Step&),
                                  uint32_t manifestChecksum);

}  // namespace partita::runtime
