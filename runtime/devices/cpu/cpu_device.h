#pragma once

#include <map>
#include <memory>
#include <vector>

#include "runtime/core/device.h"
#include "runtime/devices/cpu/cpu_convolutions.h"
#include "runtime/devices/cpu/cpu_experts.h"
#include "runtime/devices/cpu/mpi_transport.h"

namespace partita::runtime {

// Does each piece of work at once, on this rank's share of the cores.
class CpuDevice : public Device {
 public:
  // Collective.
  CpuDevice(const Ranks& ranks, const Manifest& manifest,
            int64_t largestMessageBytes = kLargestMessageBytes);

  std::byte* allocate(int64_t bytes) override;
  int64_t heldBytes() const override { return heldBytes_; }
  void upload(std::byte* to, const void* from, int64_t bytes) override;
  void download(void* to, const std::byte* from, int64_t bytes) override;
  double run(int variant, const std::function<void()>& queueStep) override;

  void start(int variant, const std::function<void()>& queueStep) override;
  void queueUpload(std::byte* to, const void* from, int64_t bytes) override {
    upload(to, from, bytes);
  }
  int64_t queueDownload(const std::byte* from, int64_t bytes) override;
  void awaitDownload(int64_t ticket, void* to) override;

  std::byte* allocatePinned(int64_t bytes) override { return allocate(bytes); }
  void queuePinnedUpload(std::byte* to, const std::byte* from, int64_t bytes) override {
    upload(to, from, bytes);
  }
  bool wantsFewShapes() const override { return false; }

  void readClock(int64_t* nanoseconds) override;
  void sample(const SamplingProblem& problem) override { cpuSample(problem); }
  void queueAside(Lane /*lane*/, std::function<void()> queueWork) override { queueWork(); }
  void rejoin(Lane /*lane*/) override {}
  void* stream() override { return nullptr; }
  Transport& transport() override { return transport_; }
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override;
  void copyPieces(const Pieces& pieces, Direction direction, std::byte* to,
                  const std::byte* from) override;
  void matmul(const Matmul& problem, const void* a, const void* b, const void* bias,
              const void* residual, void* out) override;
  // It also takes rows that are not narrow. Those are dense, and have the result's type.
  void widen(const Widening& problem, const void* in, const int64_t* picks, void* out) override;
  bool attention(const Attention& problem, const void* query, const void* key, const void* value,
                 const void* bias, void* out) override;
  bool attentionBackward(const Attention& problem, const AttentionGradientStrides& strides,
                         const AttentionBackwardOperands& operands) override;
  void scatterAdd(const ScatterAdd& problem, const void* updates, const int64_t* rows,
                  float* out) override;
  ExpertCalls& experts() override { return experts_; }
  ConvolutionCalls& convolutions() override { return convolutions_; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(void* start) const;
  };

  float* scratch();

  MpiTransport transport_;
  int threads_;
  std::vector<std::unique_ptr<void, Unmap>> mappings_;
  std::map<int64_t, std::vector<std::byte>> downloads_;
  int64_t nextTicket_ = 0;
  int64_t heldBytes_ = 0;
  float* scratch_ = nullptr;
  PackedWeights packed_;
  CpuExperts experts_{packed_};
  CpuConvolutions convolutions_;
};

}  // namespace partita::runtime
