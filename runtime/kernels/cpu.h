#pragma once

// What generated CPU kernels use. Bool tensors are uint8_t.

#include "base/tensors/half.h"
#include "runtime/kernels/math.h"

namespace partita::kernels {

using bf16 = BFloat16;
using f16 = Float16;

}  // namespace partita::kernels
