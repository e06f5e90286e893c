// Stands in for the CUDA runtime library, with one "GPU" whose memory is the host's. Work is done
// at once, so a graph cannot be replayed.

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>

#include "base/shape.h"

namespace {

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
  *count = 1;
  return cudaSuccess;
}
cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp*, int) { return cudaSuccess; }

cudaError_t cudaMalloc(void** start, size_t bytes) {
  *start = std::aligned_alloc(256, partita::roundUp(static_cast<int64_t>(bytes), 256));
  std::memset(*start, 0xff, bytes);
  return outsideCapture();
}
cudaError_t cudaFree(void* start) {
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

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return makeHandle(stream); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return makeHandle(event); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return outsideCapture(); }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return outsideCapture(); }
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
  return makeHandle(replay);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }
