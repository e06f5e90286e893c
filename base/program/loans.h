#pragma once

#include <cstdint>

namespace partita {

// On the CPU, a step asks the runtime where an input or an output of this size or more lies, which
// may be in a caller's memory. See runtime/core/loans.h.
constexpr int64_t kLeastLentBytes = 32 << 10;

}  // namespace partita
