#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/program/manifest.h"
#include "runtime/core/pieces.h"
#include "runtime/core/ranks.h"
#include "runtime/core/sampling.h"
#include "runtime/core/step.h"
#include "runtime/core/transport.h"

namespace partita::runtime {

// Takes what a user should know but is no error.
using NoteSink = std::function<void(const std::string&)>;

// The arrays of Step::attentionBackward.
struct AttentionBackwardOperands {
  const void *query = nullptr, *key = nullptr, *value = nullptr, *bias = nullptr;
  const void *out = nullptr, *outGradient = nullptr;
  void *queryGradient = nullptr, *keyGradient = nullptr, *valueGradient = nullptr;
};

// One rank's GPU, or its share of the CPU.
class Device {
 public:
  virtual ~Device() = default;

  // Zeroed, aligned to 256 bytes, and owned by the device.
  virtual std::byte* allocate(int64_t bytes) = 0;
  // What `allocate` gave out, and the libraries' workspaces.
  virtual int64_t heldBytes() const = 0;
  // These two are ordered with steps, and have finished with host memory when they return.
  virtual void upload(std::byte* to, const void* from, int64_t bytes) = 0;
  virtual void download(void* to, const std::byte* from, int64_t bytes) = 0;
  // As `upload`, to rows that start `pitch` bytes apart.
  virtual void uploadRows(std::byte* to, int64_t pitch, const std::byte* from, int64_t rowBytes,
                          int64_t rows) {
    for (int64_t row = 0; row < rows; ++row)
      upload(to + row * pitch, from + row * rowBytes, rowBytes);
  }
  // Runs a step to its end, and returns the milliseconds that it took. For each variant,
  // `queueStep` must always queue the same work, which may be replayed.
  virtual double run(int variant, const std::function<void()>& queueStep) = 0;

  // For --deterministic. Collective, and before the first step. From then on, runs on the same
  // machines give the same bits, at some cost in time. On the CPU they always do.
  virtual void makeDeterministic() {}

  // These four let the host work ahead of the device; all are ordered with each other. `start` is
  // `run` without the wait.
  virtual void start(int variant, const std::function<void()>& queueStep) = 0;
  // Has finished with `from` when it returns.
  virtual void queueUpload(std::byte* to, const void* from, int64_t bytes) = 0;
  // Returns a ticket, which must be awaited once.
  virtual int64_t queueDownload(const std::byte* from, int64_t bytes) = 0;
  virtual void awaitDownload(int64_t ticket, void* to) = 0;

  // Zeroed host memory, owned by the device, that the next function copies from where it lies.
  virtual std::byte* allocatePinned(int64_t bytes) = 0;
  // `from` must stay as it is until later work has been awaited.
  virtual void queuePinnedUpload(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  // Whether each new shape of a step costs plans or a graph, so that sizes are better rounded up.
  virtual bool wantsFewShapes() const = 0;

  // Whatever `run` and `start` are given next is queued afresh.
  virtual void forgetSteps() {}
  // Whether a tool such as Nsight listens. It then gets the name of the work that is queued next;
  // null ends the last range.
  virtual bool wantsNames() const { return false; }
  virtual void nameWork(const char* /*name*/) {}

  // The rest queue work within a step.
  virtual void readClock(int64_t* nanoseconds) = 0;
  virtual void sample(const SamplingProblem& problem) = 0;
  // What `queueWork` queues follows all earlier work, but later work waits for it only from the
  // matching `rejoin` on. In each lane they match first to first.
  virtual void queueAside(Lane lane, std::function<void()> queueWork) = 0;
  virtual void rejoin(Lane lane) = 0;
  virtual void* stream() = 0;
  virtual Transport& transport() = 0;
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual void copyPieces(const Pieces& pieces, Direction direction, std::byte* to,
                          const std::byte* from) = 0;
  // None is called with nothing to write.
  virtual void matmul(const Matmul& problem, const void* a, const void* b, const void* bias,
                      const void* residual, void* out) = 0;
  virtual void widen(const Widening& problem, const void* in, const int64_t* picks, void* out) = 0;
  virtual bool attention(const Attention& problem, const void* query, const void* key,
                         const void* value, const void* bias, void* out) = 0;
  virtual bool attentionBackward(const Attention& problem, const AttentionGradientStrides& strides,
                                 const AttentionBackwardOperands& operands) = 0;
  virtual void scatterAdd(const ScatterAdd& problem, const void* updates, const int64_t* rows,
                          float* out) = 0;
  virtual ExpertCalls& experts() = 0;
  virtual ConvolutionCalls& convolutions() = 0;
};

// Defined by the target's library. Collective: it also connects the manifest's groups.
std::unique_ptr<Device> makeDevice(const Ranks& ranks, const Manifest& manifest,
                                   const NoteSink& note);

}  // namespace partita::runtime
