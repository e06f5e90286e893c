#pragma once

// For the files that include cuDNN's frontend, which is slow to compile.

#include <cudnn_frontend.h>

#include "runtime/core/device.h"
#include "runtime/devices/cuda/handles.h"

namespace partita::runtime {

namespace frontend = cudnn_frontend;

using CudnnHandle = Owned<cudnnHandle_t, cudnnDestroy>;

// It queues on the device's present stream.
inline CudnnHandle makeCudnnHandle(Device& device) {
  const auto check = [](cudnnStatus_t status, const char* call) {
    if (status != CUDNN_STATUS_SUCCESS) fail(call, " failed: ", cudnnGetErrorString(status));
  };
  cudnnHandle_t made = nullptr;
  check(cudnnCreate(&made), "cudnnCreate");
  CudnnHandle handle(made);
  check(cudnnSetStream(made, static_cast<cudaStream_t>(device.stream())), "cudnnSetStream");
  return handle;
}

inline frontend::DataType_t cudnnTypeOf(DType type) {
  if (type == DType::BF16) return frontend::DataType_t::BFLOAT16;
  if (type == DType::I32) return frontend::DataType_t::INT32;
  if (type == DType::F16) return frontend::DataType_t::HALF;
  if (type == DType::F32) return frontend::DataType_t::FLOAT;
  fail("cuDNN cannot take ", nameOf(type));
}

}  // namespace partita::runtime
