#pragma once

// Fusion joins an op to its reader. This joins kernels that walk the same tensor, so that it
// crosses memory once: a loss and its gradient, or a norm's gradient and its sums over rows.

#include "backend/kernels/kernel.h"

namespace partita::backend {

// One kernel that does the work of both, if they share a tensor and that suits them. Their loops
// are not yet finished, and `later` must be able to run straight after `earlier`.
std::optional<Kernel> mergeKernels(Kernel earlier, Kernel later);

}  // namespace partita::backend
