#pragma once

#include "runtime/devices/cuda/portable/product_list.h"

namespace partita::runtime {

// The major compute capability of the only GPUs that these kernels run on.
constexpr int kHopper = 9;

// CUTLASS's kernel for bf16 operands and a result of bf16 or, if wide, f32. Null if none was built.
ListKernel hopperKernel(Transposed transposed, bool isWide);
// For FP8 operands, of which b is E4M3 and transposed, and a result of bf16.
ListKernel hopperFp8Kernel(bool takesE5M2);

}  // namespace partita::runtime
