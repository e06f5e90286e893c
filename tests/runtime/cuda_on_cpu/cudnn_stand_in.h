#pragma once

// What cuDNN computes, given only what cuDNN is given.

#include "runtime/devices/cpu/cpu_convolutions.h"
#include "runtime/devices/cuda/portable/fused_attention.h"
#include "runtime/devices/cuda/portable/gpu_convolutions.h"

namespace partita::twin {

void attendAsCudnn(const runtime::FusedAttention& fused, const runtime::AttentionOperands& at,
                   float* statistics);
// Throws where cuDNN would give wrong gradients and no error.
void differentiateAsCudnn(const runtime::FusedAttention& fused,
                          const runtime::AttentionBackwardOperands& at, const float* statistics);

// It writes all over the workspace that it asks for.
class ConvolutionsAsCudnn final : public runtime::ConvolutionLibrary {
 public:
  std::variant<int64_t, std::string> plan(const runtime::Convolution& problem,
                                          int64_t room) override;
  void queue(const runtime::Convolution& problem, const void* a, const void* b, void* out,
             std::byte* workspace) override;

 private:
  runtime::CpuConvolutions cpu_;
};

}  // namespace partita::twin
