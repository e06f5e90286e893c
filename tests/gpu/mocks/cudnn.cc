// Stands in for cudnn_attention.cc, since cuDNN builds no plan without a GPU.

#include <vector>

#include "backend/runtime/cpu/blas.h"
#include "backend/runtime/cuda/cudnn_attention.h"
#include "tests/cuda_on_cpu/twin_device.h"

namespace partita::runtime {
namespace {

class MockAttention final : public CudnnAttention {
 public:
  std::optional<std::string> queue(const FusedAttention& problem,
                                   const AttentionOperands& at) override {
    cpuAttention(twin::meaningOf(problem), at.query, at.key, at.value, at.bias, at.out,
                 scratch_.data());
    return std::nullopt;
  }

 private:
  std::vector<float> scratch_ = std::vector<float>(kScratchFloats);
};

}  // namespace

std::unique_ptr<CudnnAttention> makeCudnnAttention(Device& /*device*/) {
  return std::make_unique<MockAttention>();
}

}  // namespace partita::runtime
