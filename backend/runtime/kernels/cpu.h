#pragma once

// What generated CPU kernels use. Bool tensors are uint8_t.

#include "backend/runtime/kernels/math.h"
#include "base/half.h"

namespace partita::kernels {

using bf16 = BFloat16;
using f16 = Float16;

}  // namespace partita::kernels
