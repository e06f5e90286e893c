#pragma once

// What a library's grouped kernel is given. The files that instantiate CUTLASS are slow to compile,
// so this includes nothing of Partita's.

#include <cstddef>
#include <cstdint>

namespace partita::runtime {

// Products out[m,n] = a[m,k] * b[k,n]. The arrays are in the device's memory, with an entry for
// each product. Only m may be 0. Addresses and pitches are multiples of 16 bytes.
struct ProductList {
  struct Sizes {
    int32_t m, n, k;
  };

  int32_t count;
  Sizes* sizes;
  const void **a, **b;
  void** out;
  int64_t *pitchA, *pitchB, *pitchOut;  // In elements.
};

constexpr int64_t kListKernelWorkspaceBytes = int64_t{1} << 20;

struct ListLaunch {
  ProductList products;
  bool accumulates;
  bool walksAlongN;  // The order of a product's tiles, which changes only the time.
  std::byte* workspace;
  void* stream;
};

// Queues the products. Returns null, or why it could not.
using ListKernel = const char* (*)(const ListLaunch&);

// Which operand is stored transposed.
enum class Transposed { Neither, A, B };

}  // namespace partita::runtime
