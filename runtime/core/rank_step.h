#pragma once

#include <array>
#include <optional>

#include "base/program/manifest.h"
#include "runtime/core/device.h"
#include "runtime/core/loans.h"
#include "runtime/core/pipeline_executor.h"
#include "runtime/core/step.h"

namespace partita::runtime {

// The Step of every target: it owns the arenas, and turns collectives over uneven and strided
// pieces into the device's copies and the transport's plain collectives.
class RankStep : public Step {
 public:
  // The manifest and the rank are the whole job's.
  RankStep(Device& device, const Manifest& manifest, int rank);

  std::byte* weights() override { return weights_; }
  std::byte* activations() override { return activations_; }
  Loans& loans() { return loans_; }
  void* stream() override { return device_.stream(); }
  bool isTraining() const override { return isTraining_; }
  void setTraining(bool isTraining) { isTraining_ = isTraining; }
  bool masksNothing() const override { return masksNothing_; }
  void setMasksNothing(bool masksNothing) { masksNothing_ = masksNothing; }
  BatchExtents extents() const override { return extents_; }
  void setExtents(const BatchExtents& extents) { extents_ = extents; }

  void announce(int64_t statement) override {
    if (listener_) listener_(statement);
  }
  void setListener(std::function<void(int64_t)> listener) { listener_ = std::move(listener); }

  int64_t sliceBegin(int64_t size, AxisList axes) const override;
  int64_t sliceSize(int64_t size, AxisList axes) const override;

  void copy(void* to, const void* from, int64_t bytes) override;
  void matmul(const Matmul& problem, const void* a, const void* b, const void* bias,
              const void* residual, void* out) override;
  void widen(const Widening& problem, const void* in, const int64_t* picks, void* out) override;
  bool attention(const Attention& problem, const void* query, const void* key, const void* value,
                 const void* bias, void* out) override;
  bool attentionBackward(const Attention& problem, const void* query, const void* key,
                         const void* value, const void* bias, const void* out,
                         const void* outGradient, const AttentionGradientStrides& strides,
                         void* queryGradient, void* keyGradient, void* valueGradient) override;
  void scatterAdd(const ScatterAdd& problem, const void* updates, const int64_t* rows,
                  float* out) override;
  ExpertCalls& experts() override { return device_.experts(); }
  ConvolutionCalls& convolutions() override { return device_.convolutions(); }

  void allReduce(AxisList group, DType type, Reduction reduction, int64_t count, const void* in,
                 void* out) override;
  void allGather(AxisList group, DType type, const Cut& cut, const void* in, void* out,
                 void* staging) override;
  void reduceScatter(AxisList group, DType type, Reduction reduction, const Cut& cut,
                     const void* in, void* out, void* staging) override;
  void allToAll(AxisList group, DType type, const Cut& inCut, const Cut& outCut, const void* in,
                void* out, void* inStaging, void* outStaging) override;
  void pass(AxisList group, RingHop hop, DType type, int64_t count, const void* in,
            void* out) override;
  void permute(AxisList from, AxisList to, DType type, int64_t inCount, int64_t outCount,
               const void* in, void* out) override;

  void matmulPart(const Part& part, bool packsOut, const Matmul& problem, const void* a,
                  const void* b, const void* bias, const void* residual, void* out) override;
  void unpackPart(const Part& part, DType type, const void* packed, void* whole) override;

  void openBucket() override { bucket_.emplace(); }
  void sendBucket(Lane lane) override;
  void awaitBucket(Lane lane) override { device_.rejoin(lane); }

  int64_t stage() const override { return rank_ / mesh_.deviceCount(); }
  void runSchedule(TaskFunction runTask) override;
  void allReduceStages(StageList stages, DType type, Reduction reduction, int64_t count,
                       const void* in, void* out) override;

 protected:
  const PipelineExecutor& executor() const;
  Pieces piecesOf(const Axes& group, DType type, const Cut& cut) const;

 private:
  // A bucket's messages share a launch, so all its packing comes before and its unpacking after.
  enum Phase { kPack, kSend, kUnpack };
  using Bucket = std::array<std::vector<std::function<void()>>, 3>;

  void queue(Phase phase, std::function<void()> work);
  void queueCopy(std::byte* to, const std::byte* from, int64_t bytes);
  void reduceWithin(const Group& group, DType type, Reduction reduction, int64_t count,
                    const void* in, void* out);
  void exchange(std::vector<Send> sends, std::vector<Receive> receives);

  Device& device_;
  Mesh mesh_;
  int rank_;  // In the job. Stages repeat the mesh, so a mesh peer is in this rank's stage.
  std::byte* weights_;
  std::byte* activations_;
  Loans loans_;
  bool isTraining_ = true, masksNothing_ = false;
  BatchExtents extents_;
  std::function<void(int64_t)> listener_;
  std::optional<Bucket> bucket_;
  std::optional<PipelineExecutor> forwardOnly_, training_;
};

}  // namespace partita::runtime
