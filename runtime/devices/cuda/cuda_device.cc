#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <set>
#include <thread>
#include <utility>

#include "base/program/library_memory.h"
#include "base/support/text.h"
#include "runtime/core/device.h"
#include "runtime/devices/cuda/cublas_products.h"
#include "runtime/devices/cuda/cudnn_attention.h"
#include "runtime/devices/cuda/cudnn_convolutions.h"
#include "runtime/devices/cuda/cutlass/hopper_kernels.h"
#include "runtime/devices/cuda/gpu_choice.h"
#include "runtime/devices/cuda/host_copies.h"
#include "runtime/devices/cuda/nccl_transport.h"
#include "runtime/devices/cuda/portable/gpu_experts.h"
#include "runtime/devices/cuda/portable/nan_safe_transport.h"
#include "runtime/devices/cuda/portable/narrow_products.h"
#include "runtime/devices/cuda/portable/own_kernels.h"
#include "runtime/devices/cuda/portable/scatter_add.h"
#include "runtime/devices/cuda/queued_copies.h"
#include "runtime/devices/cuda/streams.h"

namespace partita::runtime {
namespace {

// A step's first run is queued call by call, which starts the libraries and makes their plans; the
// second is captured, and from then on replayed.
class CudaDevice final : public Device {
 public:
  // Collective.
  CudaDevice(const Ranks& ranks, const Manifest& manifest, const NoteSink& note)
      : gpu_(chooseGpu(ranks, note)),
        waiter_(ranks.waiter()),
        note_(ranks.isRoot() ? note : NoteSink()),
        usesGraphs_(manifest.cudaGraphs),
        nccl_(ranks, manifest, streams_.current()),
        transport_(nccl_, *this, manifest.mesh, ranks.rank()) {}
  ~CudaDevice() override {
    static_cast<void>(cudaSetDevice(gpu_.number));
    try {
      if (std::uncaught_exceptions() > 0) abandon();
      awaitQueuedWork();
      checkOtherRanks();
    } catch (const std::exception&) {
      abandon();
    }
  }

  std::byte* allocate(int64_t bytes) override {
    makeCurrent();
    std::byte* start = allocations_.emplace_back(allocateOnDevice(bytes)).get();
    if (bytes > 0) checkCuda(cudaMemsetAsync(start, 0, bytes, streams_.main()), "cudaMemsetAsync");
    heldBytes_ += bytes;
    return start;
  }
  int64_t heldBytes() const override { return heldBytes_ + queued_.heldBytes(); }
  void upload(std::byte* to, const void* from, int64_t bytes) override {
    makeCurrent();
    copies_.upload(to, static_cast<const std::byte*>(from), bytes);
  }
  void uploadRows(std::byte* to, int64_t pitch, const std::byte* from, int64_t rowBytes,
                  int64_t rows) override {
    makeCurrent();
    checkCuda(cudaMemcpy2DAsync(to, pitch, from, rowBytes, rowBytes, rows, cudaMemcpyHostToDevice,
                                streams_.main()),
              "cudaMemcpy2DAsync");
    // The caller may reuse its memory at once.
    awaitQueuedWork();
  }
  void download(void* to, const std::byte* from, int64_t bytes) override {
    makeCurrent();
    copies_.download(static_cast<std::byte*>(to), from, bytes);
  }

  double run(int variant, const std::function<void()>& queueStep) override {
    withOtherRanks([&] {
      stopwatch_.time(streams_.main(), prepare(variant, queueStep));
      watchLinksUntil([&] { return stopwatch_.hasStopped(); });
    });
    return stopwatch_.milliseconds();
  }

  void makeDeterministic() override {
    if (!replays_.empty()) fail("a device must be made deterministic before its first step");
    makeCurrent();
    if (!std::exchange(isDeterministic_, true)) nccl_.keepToRings();
  }

  void start(int variant, const std::function<void()>& queueStep) override {
    withOtherRanks([&] { prepare(variant, queueStep)(); });
  }
  void queueUpload(std::byte* to, const void* from, int64_t bytes) override {
    makeCurrent();
    queued_.upload(to, from, bytes);
  }
  int64_t queueDownload(const std::byte* from, int64_t bytes) override {
    makeCurrent();
    return queued_.download(from, bytes);
  }
  void awaitDownload(int64_t ticket, void* to) override {
    withOtherRanks([&] { watchLinksUntil([&] { return queued_.hasArrived(ticket); }); });
    queued_.take(ticket, to);
  }

  std::byte* allocatePinned(int64_t bytes) override {
    makeCurrent();
    std::byte* start = pinned_.emplace_back(runtime::allocatePinned(bytes)).get();
    std::fill_n(start, bytes, std::byte{0});
    return start;
  }
  void queuePinnedUpload(std::byte* to, const std::byte* from, int64_t bytes) override {
    makeCurrent();
    checkCuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, streams_.main()),
              "cudaMemcpyAsync");
  }
  bool wantsFewShapes() const override { return true; }

  void forgetSteps() override {
    makeCurrent();
    replays_.clear();
  }
  // NVTX's tools attach through this variable.
  bool wantsNames() const override { return std::getenv("NVTX_INJECTION64_PATH") != nullptr; }
  void nameWork(const char* name) override {
    if (std::exchange(isInRange_, name != nullptr)) nvtxRangePop();
    if (name) nvtxRangePushA(name);
  }

  void readClock(int64_t* nanoseconds) override { launchReadClock(nanoseconds, stream()); }
  void sample(const SamplingProblem& problem) override { launchSampling(problem, stream()); }
  void queueAside(Lane lane, std::function<void()> queueWork) override {
    if (!nccl_.keepsOrder()) return queueWork();
    streams_.queueAside(lane, queueWork);
  }
  void rejoin(Lane lane) override {
    if (nccl_.keepsOrder()) streams_.rejoin(lane);
  }

  void* stream() override { return streams_.current(); }
  Transport& transport() override { return transport_; }
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes == 0) return;
    checkCuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, streams_.current()),
              "cudaMemcpyAsync");
  }
  void copyPieces(const Pieces& pieces, Direction direction, std::byte* to,
                  const std::byte* from) override {
    launchCopyPieces(pieces, direction, to, from, stream());
  }

  void widen(const Widening& problem, const void* in, const int64_t* picks, void* out) override {
    launchWidening(problem, in, picks, out, stream());
  }

  void matmul(const Matmul& problem, const void* a, const void* b, const void* bias,
              const void* residual, void* out) override {
    // Each plan of a long first step counts as progress.
    const Waiting planning = waiter_.waiting();
    // Timings mean nothing on a GPU that others are using.
    if (!cublas_)
      cublas_.emplace(*this, productWorkspace(), /*tunes=*/!gpu_.isShared && !isDeterministic_);
    const auto inLibrary = [&](const Product& part) {
      if (cublas_->queue(part)) return true;
      noteOnce(concat("a product of ", part.problem.m, " x ", part.problem.n, " x ", part.problem.k,
                      " runs in a slow kernel: cuBLASLt has no algorithm for it"));
      return false;
    };
    const auto queuePlain = [&](const Product& part) { queueProduct(part, inLibrary, stream()); };
    const Product product = productOf(problem, a, b, bias, residual, out);
    if (!problem.narrowB.isNarrow()) return queuePlain(product);
    if (!wideningSpace_) wideningSpace_ = allocate(kWideningSpaceBytes);
    queueNarrowProduct(product, {wideningSpace_, kWideningSpaceBytes}, queuePlain, stream());
  }

  bool attention(const Attention& problem, const void* query, const void* key, const void* value,
                 const void* bias, void* out) override {
    const AttentionOperands operands{query, key, value, bias, out};
    return tryCudnn("attention", problem, fuseAttention(problem, operands),
                    [&](const FusedAttention& fused) {
                      return cudnn_->queue(fused, operands, problem.statistics);
                    });
  }

  bool attentionBackward(const Attention& problem, const AttentionGradientStrides& strides,
                         const AttentionBackwardOperands& operands) override {
    if (problem.groups * problem.queries == 0) return false;
    return tryCudnn("attention's gradient", problem,
                    fuseAttentionBackward(problem, strides, operands),
                    [&](const FusedAttention& fused) {
                      clearUnseenKeys(problem, strides, operands, stream());
                      return cudnn_->queueBackward(fused, operands, problem.statistics);
                    });
  }

  void scatterAdd(const ScatterAdd& problem, const void* updates, const int64_t* rows,
                  float* out) override {
    scatter_.queue(problem, updates, rows, out, stream());
  }
  ExpertCalls& experts() override { return experts_; }
  ConvolutionCalls& convolutions() override {
    // Each plan of a long first step counts as progress.
    const Waiting planning = waiter_.waiting();
    return convolutions_;
  }

 private:
  // A program that embeds the model may have chosen another GPU since, or be on another thread.
  void makeCurrent() const { checkCuda(cudaSetDevice(gpu_.number), "cudaSetDevice"); }

  std::byte* productWorkspace() {
    if (!productWorkspace_) productWorkspace_ = allocate(kProductWorkspaceBytes);
    return productWorkspace_;
  }

  GroupedLibrary cutlass() {
    if (gpu_.generation != kHopper || std::getenv(kWithoutCutlass)) return {};
    return {.kernelFor = hopperKernel,
            .workspace = [this] { return productWorkspace(); },
            .note = [this](const std::string& text) { noteOnce(text); },
            .fp8KernelFor = hopperFp8Kernel};
  }

  ConvolutionLibrary* convolutionLibrary() {
    if (!cudnnConvolutions_) cudnnConvolutions_ = makeCudnnConvolutions(*this, isDeterministic_);
    return cudnnConvolutions_.get();
  }

  // Returns what queues the step this time.
  std::function<void()> prepare(int variant, const std::function<void()>& queueStep) {
    const auto [known, isFirst] = replays_.try_emplace(variant);
    if (isFirst || !usesGraphs_) return queueStep;
    Replay& replay = known->second;
    if (!replay) replay = capture(streams_.main(), queueStep);
    return [&] { checkCuda(cudaGraphLaunch(replay.get(), streams_.main()), "cudaGraphLaunch"); };
  }

  void watchLinksUntil(const std::function<bool()>& isDone) const {
    while (nccl_.isConnected() && !isDone()) {
      checkOtherRanks();
      std::this_thread::yield();
    }
  }

  void checkOtherRanks() const {
    nccl_.checkLinks();
    waiter_.check();
  }

  // After a failure of `work` the ranks are out of step, so their collectives would never end.
  template <class Work>
  void withOtherRanks(const Work& work) {
    makeCurrent();
    if (failure_) fail("an earlier step failed: ", *failure_);
    const Waiting waiting = waiter_.waiting();
    try {
      work();
    } catch (const std::exception& error) {
      if (nccl_.isConnected()) failure_ = error.what();
      if (failure_) abandon();
      throw;
    }
  }

  // An abort waits for the graphs that captured its communicators.
  void abandon() {
    replays_.clear();
    nccl_.abort();
  }

  // CUDA's own wait would never end over a broken link.
  void await(cudaEvent_t event) {
    withOtherRanks([&] {
      watchLinksUntil([&] { return cudaEventQuery(event) != cudaErrorNotReady; });
      checkCuda(cudaEventSynchronize(event), "work on the GPU");
    });
  }

  void awaitQueuedWork() {
    checkCuda(cudaEventRecord(queueEnd_.get(), streams_.main()), "cudaEventRecord");
    await(queueEnd_.get());
  }

  // A plan cannot count the workspace of --deterministic, which is chosen later. The answer does
  // not depend on what happens to be free, so neither do the bits.
  bool hasRoomFor(const FusedAttention& problem) {
    if (!isDeterministic_ || !problem.gradients) return true;
    constexpr int64_t kDriverBytes = int64_t{1} << 30;
    const auto [batch, heads, queries, keyWidth] = problem.query.sizes;
    const int64_t bytes = attentionGradientWorkspaceBytes(
        {batch * heads, queries, problem.key.sizes[2], keyWidth, problem.value.sizes[3]}, true);
    const int64_t room =
        gpu_.memoryBytes - kDriverBytes - ncclBufferBytes(nccl_.communicatorCount()) - heldBytes();
    return fittingWorkspaces_.try_emplace(bytes, bytes <= room).first->second;
  }

  // `queue` returns why not, if cuDNN refuses.
  template <class Queue>
  bool tryCudnn(const char* what, const Attention& problem,
                const std::variant<FusedAttention, std::string_view>& answer, const Queue& queue) {
    const Waiting planning = waiter_.waiting();
    std::optional<std::string> refusal;
    const auto* fused = std::get_if<FusedAttention>(&answer);
    if (fused && !hasRoomFor(*fused)) {
      refusal = "the GPU has no room for the workspace that --deterministic needs";
    } else if (fused) {
      if (!cudnn_) cudnn_ = makeCudnnAttention(*this, isDeterministic_);
      refusal = cudnn_ ? queue(*fused) : "the runtime was built without cuDNN's frontend";
    } else {
      refusal = std::get<std::string_view>(answer);
    }
    // Nobody expects f32 to be fast.
    if (refusal && problem.type != DType::F32) {
      noteOnce(concat(what, " runs in a slower kernel than cuDNN's: ", printable(*refusal)));
    }
    return !refusal;
  }

  void noteOnce(const std::string& text) {
    if (note_ && noted_.insert(text).second) note_(text);
  }

  // In order of need: the GPU is chosen first, and the graphs are destroyed before NCCL is.
  GpuChoice gpu_;
  Waiter waiter_;
  NoteSink note_;
  std::set<std::string> noted_;
  bool usesGraphs_, isDeterministic_ = false, isInRange_ = false;
  std::optional<std::string> failure_;
  std::map<int64_t, bool> fittingWorkspaces_;  // By size.
  int64_t heldBytes_ = 0;
  Streams streams_;
  Stopwatch stopwatch_;
  Event queueEnd_ = makeEvent();
  HostCopies copies_{streams_.main(), [this](cudaEvent_t event) { await(event); }};
  QueuedCopies queued_{streams_.main()};
  std::vector<DeviceMemory> allocations_;
  std::vector<PinnedMemory> pinned_;
  NcclTransport nccl_;
  NanSafeTransport transport_;
  std::byte *productWorkspace_ = nullptr, *wideningSpace_ = nullptr;
  std::optional<CublasProducts> cublas_;
  std::unique_ptr<CudnnAttention> cudnn_;
  std::unique_ptr<ConvolutionLibrary> cudnnConvolutions_;
  GpuConvolutions convolutions_{*this, [this] { return convolutionLibrary(); },
                                [this](const std::string& text) { noteOnce(text); }};
  ScatterAdder scatter_{[this](int64_t bytes) { return allocate(bytes); }};
  GpuExperts experts_{*this, cutlass()};
  std::map<int, Replay> replays_;
};

}  // namespace

std::unique_ptr<Device> makeDevice(const Ranks& ranks, const Manifest& manifest,
                                   const NoteSink& note) {
  return std::make_unique<CudaDevice>(ranks, manifest, note);
}

}  // namespace partita::runtime
