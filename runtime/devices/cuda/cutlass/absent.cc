// Built in place of hopper_kernels.cu when CUTLASS is missing or not needed.

#include "runtime/devices/cuda/cutlass/hopper_kernels.h"

namespace partita::runtime {

ListKernel hopperKernel(Transposed /*transposed*/, bool /*isWide*/) { return nullptr; }
ListKernel hopperFp8Kernel(bool /*takesE5M2*/) { return nullptr; }

}  // namespace partita::runtime
