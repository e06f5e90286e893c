// Built in place of cudnn_attention.cc when cuDNN or its frontend is missing.

#include "runtime/devices/cuda/cudnn_attention.h"

namespace partita::runtime {

std::unique_ptr<CudnnAttention> makeCudnnAttention(Device& /*device*/, bool /*isDeterministic*/) {
  return nullptr;
}

}  // namespace partita::runtime
