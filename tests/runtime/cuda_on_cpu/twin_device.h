#pragma once

#include <map>
#include <queue>

#include "runtime/devices/cpu/cpu_device.h"
#include "runtime/devices/cuda/portable/gpu_experts.h"
#include "runtime/devices/cuda/portable/nan_safe_transport.h"
#include "runtime/devices/cuda/portable/scatter_add.h"
#include "tests/runtime/cuda_on_cpu/cudnn_stand_in.h"

namespace partita::twin {

// The CUDA runtime's portable parts, with the CPU device in the place of cuBLASLt, cuDNN and NCCL.
class TwinDevice final : public runtime::CpuDevice {
 public:
  TwinDevice(const runtime::Ranks& ranks, const Manifest& manifest);

  runtime::Transport& transport() override { return transport_; }
  // The work is done as late as it may be, so that a missing wait or a reused buffer shows.
  void queueAside(runtime::Lane lane, std::function<void()> queueWork) override {
    aside_[lane].push(std::move(queueWork));
  }
  void rejoin(runtime::Lane lane) override {
    aside_[lane].front()();
    aside_[lane].pop();
  }
  bool wantsFewShapes() const override { return true; }
  void sample(const runtime::SamplingProblem& problem) override {
    runtime::launchSampling(problem, stream());
  }
  void copyPieces(const runtime::Pieces& pieces, runtime::Direction direction, std::byte* to,
                  const std::byte* from) override;
  void matmul(const runtime::Matmul& problem, const void* a, const void* b, const void* bias,
              const void* residual, void* out) override;
  void widen(const runtime::Widening& problem, const void* in, const int64_t* picks,
             void* out) override;
  // Refuses what the CUDA runtime does, and everything if PARTITA_TWIN_REFUSE_ATTENTION is 1.
  bool attention(const runtime::Attention& problem, const void* query, const void* key,
                 const void* value, const void* bias, void* out) override;
  bool attentionBackward(const runtime::Attention& problem,
                         const runtime::AttentionGradientStrides& strides,
                         const runtime::AttentionBackwardOperands& operands) override;
  void scatterAdd(const runtime::ScatterAdd& problem, const void* updates, const int64_t* rows,
                  float* out) override;
  // As on a GPU that CUTLASS's kernels are not for.
  runtime::ExpertCalls& experts() override { return experts_; }
  runtime::ConvolutionCalls& convolutions() override { return convolutions_; }

 private:
  std::byte* wideningSpace_ = nullptr;
  ConvolutionsAsCudnn cudnn_;
  runtime::GpuConvolutions convolutions_{*this, [this] { return &cudnn_; },
                                         [](const std::string&) {}};
  runtime::GpuExperts experts_{*this, {}};
  runtime::ScatterAdder scatter_{[this](int64_t bytes) { return allocate(bytes); }};
  runtime::NanSafeTransport transport_;
  std::map<runtime::Lane, std::queue<std::function<void()>>> aside_;
};

}  // namespace partita::twin
