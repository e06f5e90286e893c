// Grouped products of few rows, and the list of products that a library's kernel takes.

#include "runtime/devices/cuda/portable/expert_kernels.h"
#include "runtime/devices/cuda/portable/grouped_results.cuh"
#include "runtime/devices/cuda/portable/launching.cuh"
#include "runtime/kernels/expert_rules.h"
#include "runtime/kernels/reduce.cuh"

namespace partita::runtime {
namespace {

using kernels::kWarpSize;
using kernels::launch;
using kernels::loadVector;
using Table = kernels::RoutingTable<const int32_t>;

template <class T>
constexpr int kLanesOf = kVectorBytes / sizeof(T);

template <class T>
struct RowOperands {
  const T *a, *b;

  __device__ __forceinline__ RowOperands(const GroupedProduct& product, const Table& table,
                                         int64_t row)
      : a(static_cast<const T*>(product.a) + row * product.problem.pitchA),
        b(static_cast<const T*>(product.b) +
          table.expertOfRow[row] * product.problem.expertStride) {}
};

// For weights that are stored [n, k]. A warp makes one result. Neighbours have the same column, so
// an expert's further rows find its weights in the cache.
template <class T, class Out = T>
__global__ void __launch_bounds__(kThreads)
    dotRowsKernel(const GroupedProduct product, const Table table) {
  constexpr int kLanes = kLanesOf<T>;
  const GroupedMatmul& p = product.problem;
  const int64_t count = *table.count, lane = threadIdx.x % kWarpSize;
  for (int64_t item = firstItem() / kWarpSize; item < count * p.n;
       item += itemStride() / kWarpSize) {
    const int64_t column = item / count, row = item - column * count;
    const RowOperands<T> operands(product, table, row);
    float sum = 0;
#pragma unroll 4
    for (int64_t l = lane * kLanes; l < p.k; l += int64_t{kWarpSize} * kLanes) {
      const auto x = loadVector<kLanes>(operands.a + l);
      const auto y = loadVector<kLanes>(operands.b + column * p.pitchB + l);
#pragma unroll
      for (int i = 0; i < kLanes; ++i) sum += static_cast<float>(x[i]) * static_cast<float>(y[i]);
    }
    sum = kernels::rowReduce<kWarpSize>(sum, kernels::Sum{});
    if (lane == 0) storeSum<Out>(p, product.out, row * p.pitchOut + column, sum);
  }
}

constexpr int kAcross = 8;

// For weights that are stored [k, n]. A block makes kAcross vectors of one row.
template <class T>
__global__ void __launch_bounds__(kThreads)
    scaleRowsKernel(const GroupedProduct product, const Table table, int64_t mostRows) {
  constexpr int kLanes = kLanesOf<T>;
  const GroupedMatmul& p = product.problem;
  const int64_t row = blockIdx.x % mostRows;
  if (row >= *table.count) return;
  const int64_t column = (blockIdx.x / mostRows * kAcross + threadIdx.x % kAcross) * kLanes;
  const RowOperands<T> operands(product, table, row);
  const int64_t depth = column < p.n ? p.k : 0;
  kernels::Vector<float, kLanes> sums = {};
#pragma unroll 8
  for (int64_t l = threadIdx.x / kAcross; l < depth; l += kThreads / kAcross) {
    const auto x = static_cast<float>(operands.a[l]);
    const auto y = loadVector<kLanes>(operands.b + l * p.pitchB + column);
#pragma unroll
    for (int i = 0; i < kLanes; ++i) sums[i] += x * static_cast<float>(y[i]);
  }
  sums = kernels::columnReduce<kAcross, kThreads>(sums, kernels::Sum{});
  if (threadIdx.x >= kAcross || column >= p.n) return;
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    storeSum<T>(p, product.out, row * p.pitchOut + column + i, sums[i]);
  }
}

__global__ void __launch_bounds__(kThreads)
    listProductsKernel(const GroupedProduct product, const int32_t* firstRows, int64_t bytes,
                       int64_t outBytes, const ProductList list) {
  const GroupedMatmul& p = product.problem;
  for (int64_t expert = firstItem(); expert < list.count; expert += itemStride()) {
    const kernels::ExpertProduct one = kernels::productOfExpert(p, firstRows, expert);
    // CUTLASS would store whatever its registers hold for a sum of no terms.
    list.sizes[expert] = {static_cast<int32_t>(one.k == 0 ? 0 : one.m), static_cast<int32_t>(one.n),
                          static_cast<int32_t>(kernels::maximum<int64_t>(one.k, 1))};
    list.a[expert] = static_cast<const uint8_t*>(product.a) + one.a * bytes;
    list.b[expert] = static_cast<const uint8_t*>(product.b) + one.b * bytes;
    list.out[expert] = static_cast<uint8_t*>(product.out) + one.out * outBytes;
    list.pitchA[expert] = p.pitchA;
    list.pitchB[expert] = p.pitchB;
    list.pitchOut[expert] = p.pitchOut;
  }
}

// Zeroes the weights' gradient of each expert without rows. Its k rows are dealt to `shares`
// blocks.
__global__ void __launch_bounds__(kThreads)
    clearIdleExpertsKernel(const GroupedProduct product, const int32_t* firstRows, int64_t outBytes,
                           int64_t shares) {
  const GroupedMatmul& p = product.problem;
  const kernels::ExpertProduct one = kernels::productOfExpert(p, firstRows, blockIdx.x / shares);
  if (one.k != 0) return;
  for (int64_t row = blockIdx.x % shares; row < one.m; row += shares) {
    uint8_t* to = static_cast<uint8_t*>(product.out) + (one.out + row * p.pitchOut) * outBytes;
    for (int64_t at = int64_t{threadIdx.x} * kVectorBytes; at < one.n * outBytes;
         at += int64_t{kThreads} * kVectorBytes) {
      kernels::storeVector(to + at, kernels::Vector<uint8_t, kVectorBytes>{});
    }
  }
}

}  // namespace

bool hasAlignedRows(const GroupedProduct& product) {
  const GroupedMatmul& p = product.problem;
  const int64_t inOperands = p.n | p.k | p.pitchA | p.pitchB | p.expertStride;
  return suitsVectors({product.a, product.b, product.out}, inOperands * operandBytesOf(p),
                      p.pitchOut * byteWidth(p.outType()));
}

void launchProductByRow(const GroupedProduct& product, void* stream) {
  const GroupedMatmul& p = product.problem;
  const Table table = kernels::partsOf(p.routing, product.table);
  const int64_t rows = p.routing.mostRows();
  if (p.fp8.exist) {
    if (p.fp8.a != DType::F8E4M3) return launchTiledProduct(product, stream);
    return launch(dotRowsKernel<Float8E4M3, kernels::bf16>, blocksFor(rows * p.n * kWarpSize),
                  kThreads, stream, product, table);
  }
  visitFloatType(p.type, [&](auto element) {
    using T = decltype(element);
    if (p.transposeB) {
      launch(dotRowsKernel<T>, blocksFor(rows * p.n * kWarpSize), kThreads, stream, product, table);
    } else {
      launch(scaleRowsKernel<T>, rows * ceilDiv(p.n / kLanesOf<T>, kAcross), kThreads, stream,
             product, table, rows);
    }
  });
}

void launchListProducts(const GroupedProduct& product, const ProductList& list, void* stream) {
  constexpr int64_t kBytesInShare = int64_t{512} << 10;
  const GroupedMatmul& p = product.problem;
  const int64_t outBytes = byteWidth(p.outType());
  launch(listProductsKernel, blocksFor(list.count), kThreads, stream, product, product.firstRows(),
         operandBytesOf(p), outBytes, list);
  if (!kernels::givesWeights(p) || p.accumulates) return;
  const int64_t shares = ceilDiv(p.k * p.n * outBytes, kBytesInShare);
  launch(clearIdleExpertsKernel, list.count * shares, kThreads, stream, product,
         product.firstRows(), outBytes, shares);
}

}  // namespace partita::runtime
