// Stands in for the CUDA runtime library, with "GPUs" whose memory is the host's. Work is done
// at once, so a graph cannot be replayed.

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>

#include "base/layout/shape.h"
#include "tests/runtime/devices/mocks/machine.h"

namespace {

using partita::mock::hangIf;
using partita::mock::machine;

bool isCapturing = false;
int anyHandle = 0;

// As on a GPU, waiting and allocating are errors during a capture.
cudaError_t outsideCapture() {
  return isCapturing ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

template <class Handle>
cudaError_t makeHandle(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&anyHandle);
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(machine.visibleGpus.size());
  return cudaSuccess;
}
cudaError_t cudaGetDevice(int* device) {
  *device = machine.currentGpu;
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) {
  if (device >= std::ssize(machine.visibleGpus)) return cudaErrorInvalidDevice;
  machine.currentGpu = device;
  return cudaSuccess;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  properties->uuid.bytes[0] = machine.visibleGpus.at(device);
  properties->totalGlobalMem = size_t{80} << 30;
  properties->major = std::getenv("PARTITA_MOCK_CUTLASS") ? 9 : 8;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** start, size_t bytes) {
  *start = std::aligned_alloc(256, partita::roundUp(static_cast<int64_t>(bytes), 256));
  std::memset(*start, 0xff, bytes);
  return outsideCapture();
}
cudaError_t cudaFree(void* start) {
  hangIf(machine.gpuIsStuck, "cudaFree");
  std::free(start);
  return cudaSuccess;
}
cudaError_t cudaMallocHost(void** start, size_t bytes) { return cudaMalloc(start, bytes); }
cudaError_t cudaFreeHost(void* start) { return cudaFree(start); }
cudaError_t cudaMemsetAsync(void* start, int value, size_t bytes, cudaStream_t) {
  std::memset(start, value, bytes);
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = reinterpret_cast<cudaStream_t>(new int);
  return cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete reinterpret_cast<int*>(stream);
  return cudaSuccess;
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return makeHandle(event); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) {
  return machine.gpuIsStuck ? cudaErrorNotReady : outsideCapture();
}
cudaError_t cudaEventSynchronize(cudaEvent_t) {
  hangIf(machine.gpuIsStuck, "cudaEventSynchronize");
  return outsideCapture();
}
// Times fall, so whichever algorithm is timed last looks the fastest.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  static float next = 1e30F;
  *milliseconds = next *= 0.98F;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
  const cudaError_t status = outsideCapture();
  isCapturing = true;
  return status;
}
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  isCapturing = false;
  return makeHandle(graph);
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* replay, cudaGraph_t,
                                          unsigned long long) {
  ++machine.graphs;
  return makeHandle(replay);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) {
  --machine.graphs;
  return cudaSuccess;
}
