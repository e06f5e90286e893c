#include "runtime/devices/cuda/handles.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/support/error.h"
#include "runtime/kernels/grid.h"

namespace partita::runtime {

void checkCuda(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    int device = 0, major = 0, minor = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
    fail("this program was built for another kind of GPU; compile with --cuda-arch ", major, minor);
  }
  fail(call, " failed: ", cudaGetErrorString(status));
}

Stream makeStream() {
  cudaStream_t stream = nullptr;
  checkCuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  return Stream(stream);
}

Event makeEvent() {
  cudaEvent_t event = nullptr;
  checkCuda(cudaEventCreate(&event), "cudaEventCreate");
  return Event(event);
}

DeviceMemory allocateOnDevice(int64_t bytes) {
  void* start = nullptr;
  const cudaError_t status = cudaMalloc(&start, std::max<int64_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    size_t free = 0, total = 0;
    cudaMemGetInfo(&free, &total);
    fail("cannot allocate ", bytes, " bytes on the GPU, which has ", free, " of ", total,
         " free; compile for more devices or with smaller dimensions");
  }
  checkCuda(status, "cudaMalloc");
  return DeviceMemory(static_cast<std::byte*>(start));
}

PinnedMemory allocatePinned(int64_t bytes) {
  void* start = nullptr;
  checkCuda(cudaMallocHost(&start, bytes), "cudaMallocHost");
  return PinnedMemory(static_cast<std::byte*>(start));
}

Replay capture(cudaStream_t stream, const std::function<void()>& queueWork) {
  // NCCL's own threads make calls that a global capture would forbid.
  checkCuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
            "cudaStreamBeginCapture");
  cudaGraph_t graph = nullptr;
  try {
    queueWork();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  checkCuda(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture");
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(graph);
  cudaGraphExec_t replay = nullptr;
  checkCuda(cudaGraphInstantiateWithFlags(&replay, graph, 0), "cudaGraphInstantiate");
  return Replay(replay);
}

void Stopwatch::time(cudaStream_t stream, const std::function<void()>& queueWork) {
  checkCuda(cudaEventRecord(start_.get(), stream), "cudaEventRecord");
  queueWork();
  checkCuda(cudaEventRecord(stop_.get(), stream), "cudaEventRecord");
}

bool Stopwatch::hasStopped() const { return cudaEventQuery(stop_.get()) != cudaErrorNotReady; }

double Stopwatch::milliseconds() const {
  checkCuda(cudaEventSynchronize(stop_.get()), "work on the GPU");
  float taken = 0;
  checkCuda(cudaEventElapsedTime(&taken, start_.get(), stop_.get()), "cudaEventElapsedTime");
  return taken;
}

}  // namespace partita::runtime

namespace partita::kernels {

namespace {

using runtime::checkCuda;

// If this variable is set, every kernel starts in its turn.
constexpr const char* kWithoutEarlyStarts = "PARTITA_WITHOUT_EARLY_STARTS";

// Returns whether the kernel can wait for those before it.
bool prepareEarlyStart(const void* kernel, const Grid& grid) {
  constexpr int kFirstWithWait = 90;
  cudaFuncAttributes known = {};
  checkCuda(cudaFuncGetAttributes(&known, kernel), "launching a kernel");
  const auto raise = [&](cudaFuncAttribute attribute, int now, int wanted) {
    if (now < wanted) checkCuda(cudaFuncSetAttribute(kernel, attribute, wanted), "sizing a kernel");
  };
  raise(cudaFuncAttributeMaxDynamicSharedMemorySize, known.maxDynamicSharedSizeBytes,
        grid.sharedBytes);
  if (grid.start == Start::Beside) {
    raise(cudaFuncAttributePreferredSharedMemoryCarveout, known.preferredShmemCarveout,
          cudaSharedmemCarveoutMaxShared);
  }
  return known.ptxVersion >= kFirstWithWait && !std::getenv(kWithoutEarlyStarts);
}

}  // namespace

// These two are declared in kernels/cuda.cuh, which only nvcc can read.
void launchKernel(const void* kernel, const Grid& grid, void* stream, void** arguments) {
  if (grid.blocks > std::numeric_limits<int32_t>::max()) {
    fail("a kernel cannot be launched with ", grid.blocks, " blocks");
  }
  const bool isEarly = grid.start != Start::InTurn && prepareEarlyStart(kernel, grid);
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {.gridDim = dim3(grid.blocks),
                                     .blockDim = dim3(grid.threads),
                                     .dynamicSmemBytes = static_cast<size_t>(grid.sharedBytes),
                                     .stream = static_cast<cudaStream_t>(stream),
                                     .attrs = &early,
                                     .numAttrs = isEarly ? 1U : 0U};
  checkCuda(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
}

int multiprocessorCount() {
  int device = 0, count = 0;
  checkCuda(cudaGetDevice(&device), "cudaGetDevice");
  checkCuda(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device),
            "cudaDeviceGetAttribute");
  return count;
}

}  // namespace partita::kernels
