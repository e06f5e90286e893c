// Stands in for cudnn_attention.cc and cudnn_convolutions.cc, since cuDNN builds no plan without a
// GPU.

#include "runtime/devices/cuda/cudnn_attention.h"
#include "runtime/devices/cuda/cudnn_convolutions.h"
#include "tests/runtime/cuda_on_cpu/cudnn_stand_in.h"

namespace partita::runtime {
namespace {

class MockAttention final : public CudnnAttention {
 public:
  std::optional<std::string> queue(const FusedAttention& problem, const AttentionOperands& operands,
                                   float* statistics) override {
    twin::attendAsCudnn(problem, operands, statistics);
    return std::nullopt;
  }

  std::optional<std::string> queueBackward(const FusedAttention& problem,
                                           const AttentionBackwardOperands& operands,
                                           const float* statistics) override {
    twin::differentiateAsCudnn(problem, operands, statistics);
    return std::nullopt;
  }
};

}  // namespace

std::unique_ptr<CudnnAttention> makeCudnnAttention(Device& /*device*/, bool /*isDeterministic*/) {
  return std::make_unique<MockAttention>();
}

std::unique_ptr<ConvolutionLibrary> makeCudnnConvolutions(Device& /*device*/,
                                                          bool /*isDeterministic*/) {
  return std::make_unique<twin::ConvolutionsAsCudnn>();
}

}  // namespace partita::runtime
