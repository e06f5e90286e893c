// Built in place of cudnn_attention.cc and cudnn_convolutions.cc when cuDNN or its frontend is
// missing.

#include "runtime/devices/cuda/cudnn_attention.h"
#include "runtime/devices/cuda/cudnn_convolutions.h"

namespace partita::runtime {

std::unique_ptr<CudnnAttention> makeCudnnAttention(Device& /*device*/, bool /*isDeterministic*/) {
  return nullptr;
}

std::unique_ptr<ConvolutionLibrary> makeCudnnConvolutions(Device& /*device*/,
                                                          bool /*isDeterministic*/) {
  return nullptr;
}

}  // namespace partita::runtime
