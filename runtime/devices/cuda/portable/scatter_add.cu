// The lookups are sorted by row, and cut into chunks. A thread adds up a chunk's runs of equal rows
// for a few columns. A run that began in an earlier chunk is carried, and added afterwards. So the
// work is even whether the lookups fall in two rows or in thousands.

#include <bit>

#include "base/program/library_memory.h"
#include "runtime/devices/cuda/portable/launching.cuh"
#include "runtime/devices/cuda/portable/scatter_add.h"
#include "runtime/kernels/reduce.cuh"

namespace partita::runtime {
namespace {

using kernels::launch;
using kernels::Vector;

constexpr int kChunk = kScatterChunk;
constexpr int kLoadsInFlight = 8;
constexpr int kRunsMergedAtOnce = 8;
constexpr int64_t kSkipped = INT64_MAX;

// A key is a row of the whole result above the number of its lookup, so no two are equal. Skipped
// lookups have the row after the last.
struct Keys {
  int64_t count, rows;
  int lookupBits;
  const int64_t* sorted;

  __device__ __forceinline__ int64_t rowAt(int64_t at) const {
    return at < count && sorted[at] >> lookupBits < rows ? sorted[at] >> lookupBits : kSkipped;
  }
  __device__ __forceinline__ int64_t lookupAt(int64_t at) const {
    return sorted[at] & ((int64_t{1} << lookupBits) - 1);
  }
  __device__ __forceinline__ bool continuesRun(int64_t at) const {
    return at > 0 && rowAt(at) != kSkipped && rowAt(at) == rowAt(at - 1);
  }
};

__device__ __forceinline__ int64_t countBelow(const int64_t* sorted, int64_t count, int64_t key) {
  int64_t low = 0, high = count;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (sorted[middle] < key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Each block sorts its own keys: a key's place is the number of those below it.
__global__ void __launch_bounds__(kThreads)
    sortBlocksKernel(const ScatterAdd p, const Keys keys, const int64_t* __restrict__ rows,
                     int64_t* __restrict__ out) {
  __shared__ int64_t unsorted[kThreads];
  const int64_t lookup = firstItem();
  int64_t key = INT64_MAX;
  if (lookup < keys.count) {
    const int64_t row = rows[lookup] < 0 ? keys.rows : lookup / p.lookups * p.rows + rows[lookup];
    key = row << keys.lookupBits | lookup;
  }
  unsorted[threadIdx.x] = key;
  kernels::blockBarrier();
  int place = 0;
#pragma unroll 8
  for (const int64_t other : unsorted) place += other < key ? 1 : 0;
  if (lookup < keys.count) out[int64_t{blockIdx.x} * kThreads + place] = key;
}

// A thread searches one of the runs that are merged, and neighbouring threads pool their counts.
__global__ void __launch_bounds__(kThreads)
    mergeRunsKernel(int64_t count, int64_t run, const int64_t* __restrict__ in,
                    int64_t* __restrict__ out) {
  // Spare threads repeat the last key, since whole warps must take part.
  const int64_t at = kernels::minimum(firstItem() / kRunsMergedAtOnce, count - 1);
  const int64_t merged = at - at % (run * kRunsMergedAtOnce), key = in[at];
  const int64_t first = kernels::minimum(merged + threadIdx.x % kRunsMergedAtOnce * run, count);
  const int64_t place = kernels::rowReduce<kRunsMergedAtOnce>(
      countBelow(in + first, kernels::minimum(run, count - first), key), kernels::Sum{});
  if (firstItem() == at * kRunsMergedAtOnce) out[merged + place] = key;
}

template <int kLanes>
__global__ void __launch_bounds__(kThreads) clearKernel(int64_t count, float* out) {
  for (int64_t at = firstItem() * kLanes; at < count; at += itemStride() * kLanes) {
    kernels::storeVector(out + at, Vector<float, kLanes>{});
  }
}

// In these two, a thread has kLanes columns of a chunk. `carries` has a row for each chunk.
template <class T, int kLanes>
__global__ void __launch_bounds__(kThreads)
    sumRunsKernel(const Keys keys, int64_t width, bool accumulates, const T* __restrict__ updates,
                  float* __restrict__ carries, float* __restrict__ out) {
  const int64_t chunk = firstItem() * kLanes / width, column = firstItem() * kLanes % width;
  const int64_t begin = chunk * kChunk;
  int64_t row = keys.rowAt(begin);
  if (row == kSkipped) return;
  bool isCarry = keys.continuesRun(begin);
  Vector<float, kLanes> sums = {};
  const auto finishRun = [&] {
    float* target = (isCarry ? carries + chunk * width : out + row * width) + column;
    if (accumulates && !isCarry) addTo(sums, kernels::loadVector<kLanes>(target));
    kernels::storeVector(target, sums);
  };
  for (int64_t first = begin; first < begin + kChunk; first += kLoadsInFlight) {
    Vector<T, kLanes> parts[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int64_t lookup = keys.lookupAt(kernels::minimum(first + i, keys.count - 1));
      parts[i] = kernels::loadVector<kLanes>(updates + lookup * width + column);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (const int64_t next = keys.rowAt(first + i); next != row) {
        finishRun();
        if (next == kSkipped) return;
        row = next;
        isCarry = false;
        sums = {};
      }
      addTo(sums, parts[i]);
    }
  }
  finishRun();
}

// The first chunk that carries to a row adds all the row's carries.
template <int kLanes>
__global__ void __launch_bounds__(kThreads)
    addCarriesKernel(const Keys keys, int64_t width, const float* __restrict__ carries,
                     float* __restrict__ out) {
  const int64_t chunk = firstItem() * kLanes / width, column = firstItem() * kLanes % width;
  const int64_t begin = chunk * kChunk, row = keys.rowAt(begin);
  if (!keys.continuesRun(begin) || (chunk > 1 && keys.rowAt(begin - kChunk - 1) == row)) return;
  const int64_t runEnd = countBelow(keys.sorted, keys.count, (row + 1) << keys.lookupBits);
  Vector<float, kLanes> sums = kernels::loadVector<kLanes>(out + row * width + column);
#pragma unroll 16
  for (int64_t next = chunk; next < (runEnd + kChunk - 1) / kChunk; ++next) {
    addTo(sums, kernels::loadVector<kLanes>(carries + next * width + column));
  }
  kernels::storeVector(out + row * width + column, sums);
}

// `buffers` has room for the keys twice.
Keys sortLookups(const ScatterAdd& p, const int64_t* rows, int64_t* buffers, void* stream) {
  Keys keys{.count = p.batch * p.lookups, .rows = p.batch * p.rows};
  keys.lookupBits = std::bit_width(static_cast<uint64_t>(keys.count));
  if (keys.rows >= INT64_MAX >> keys.lookupBits) {
    fail("cannot add ", keys.count, " lookups into ", keys.rows, " rows; use smaller dimensions");
  }
  int64_t *sorted = buffers, *spare = buffers + keys.count;
  launch(sortBlocksKernel, ceilDiv(keys.count, kThreads), kThreads, stream, p, keys, rows, sorted);
  for (int64_t run = kThreads; run < keys.count; run *= kRunsMergedAtOnce) {
    launch(mergeRunsKernel, ceilDiv(keys.count * kRunsMergedAtOnce, kThreads), kThreads, stream,
           keys.count, run, sorted, spare);
    std::swap(sorted, spare);
  }
  keys.sorted = sorted;
  return keys;
}

template <int kLanes>
void addSorted(const ScatterAdd& p, const Keys& keys, const void* updates, float* carries,
               float* out, void* stream) {
  const int64_t count = keys.rows * p.width;
  if (!p.accumulates) {
    launch(clearKernel<kLanes>, blocksFor(count / kLanes), kThreads, stream, count, out);
  }
  const int64_t blocks = ceilDiv(ceilDiv(keys.count, kChunk) * p.width / kLanes, kThreads);
  visitFloatType(p.type, [&](auto element) {
    launch(sumRunsKernel<decltype(element), kLanes>, blocks, kThreads, stream, keys, p.width,
           p.accumulates, updates, carries, out);
  });
  if (keys.count > kChunk) {
    launch(addCarriesKernel<kLanes>, blocks, kThreads, stream, keys, p.width, carries, out);
  }
}

}  // namespace

void ScatterAdder::queue(const ScatterAdd& problem, const void* updates, const int64_t* rows,
                         float* out, void* stream) {
  constexpr int kLanes = 4;
  const int64_t lookups = problem.batch * problem.lookups;
  const int64_t keyBytes = scatterKeyBytes(lookups);
  const int64_t bytes = scatterWorkspaceBytes(lookups, problem.width);
  if (bytes > workspaceBytes_) {
    workspace_ = allocate_(bytes);
    workspaceBytes_ = bytes;
  }
  const Keys keys = sortLookups(problem, rows, reinterpret_cast<int64_t*>(workspace_), stream);
  const bool isAligned = suitsVectors({updates, out}, problem.width * sizeof(float));
  (isAligned ? addSorted<kLanes> : addSorted<1>)(problem, keys, updates,
                                                 reinterpret_cast<float*>(workspace_ + keyBytes),
                                                 out, stream);
}

}  // namespace partita::runtime
