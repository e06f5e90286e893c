#pragma once

// This folder holds the parts of the CUDA runtime that call no NVIDIA library, so that the tests
// can run them on the CPU.

#include <cstddef>
#include <functional>

#include "base/layout/shape.h"
#include "runtime/core/step.h"

namespace partita::runtime {

// The arguments of Step::matmul.
struct Product {
  Matmul problem;
  const std::byte *a = nullptr, *b = nullptr, *bias = nullptr, *residual = nullptr;
  std::byte* out = nullptr;
};

inline Product productOf(const Matmul& problem, const void* a, const void* b, const void* bias,
                         const void* residual, void* out) {
  const auto bytes = [](const void* address) { return static_cast<const std::byte*>(address); };
  return {problem, bytes(a), bytes(b), bytes(bias), bytes(residual), static_cast<std::byte*>(out)};
}

// The product that makes those parts of the result. Its `b` is right only if that is not narrow.
Product partOf(Product product, Range entries, Range rows, Range columns);

// cuBLASLt has no way to be told of a bias that is less aligned, and may fault on one.
constexpr int64_t kLibraryAlignment = 16;
// A grid's third dimension, which some of its kernels use for the batch, ends at 65535.
constexpr int64_t kLargestLibraryBatch = 32768;

// cuBLASLt and the grouped products share one workspace, which plans count.
constexpr int64_t kProductWorkspaceBytes = int64_t{32} << 20;

// False, with nothing queued, if it has no algorithm.
using ProductLibrary = std::function<bool(const Product&)>;

// Queues a product with a result that is not empty: as much as possible in the library, in parts
// that it is fast and right on, and the rest in the runtime's own kernels.
void queueProduct(Product product, const ProductLibrary& library, void* stream);

}  // namespace partita::runtime
