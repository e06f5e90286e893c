#pragma once

// A merge sort with a thread for each value, whose place is the number of those that come before
// it. A sorted run keeps only as many as are asked for, so a few of a long row take less work.

#include "runtime/core/step.h"
#include "runtime/kernels/items.cuh"
#include "runtime/kernels/sorting.h"

namespace partita::kernels {

constexpr int64_t kFirstSortedRun = 64, kRunsInMerge = 4;

template <class T>
__device__ __forceinline__ bool comesBefore(const Sorting& p, const T* row, int64_t a, int64_t b) {
  const auto first = sortKey(row[a], p.isAscending), second = sortKey(row[b], p.isAscending);
  return first < second || (first == second && a < b);
}

// The rows of `to` lie `pitch` apart.
template <class T, class Place>
__global__ void __launch_bounds__(kItemThreads)
    sortRunsKernel(const Sorting p, const T* __restrict__ in, Place* __restrict__ to,
                   int64_t pitch) {
  const int64_t row = ownItem() / p.width, own = ownItem() % p.width;
  if (row >= p.rows) return;
  const int64_t begin = own - own % kFirstSortedRun,
                end = minimum(begin + kFirstSortedRun, p.width);
  int64_t rank = 0;
  for (int64_t other = begin; other < end; ++other)
    rank += comesBefore(p, in + row * p.width, other, own) ? 1 : 0;
  if (rank < p.count) to[row * pitch + begin + rank] = static_cast<Place>(own);
}

// A row has `kept` threads for each of its sorted runs.
template <class T, class Place>
__global__ void __launch_bounds__(kItemThreads)
    mergeSortedKernel(const Sorting p, int64_t run, const T* __restrict__ in,
                      const int32_t* __restrict__ from, Place* __restrict__ to, int64_t pitch) {
  const int64_t kept = minimum(run, p.count), runs = (p.width + run - 1) / run;
  const int64_t row = ownItem() / kept / runs, ownRun = ownItem() / kept % runs * run;
  int64_t rank = ownItem() % kept;
  if (row >= p.rows || ownRun + rank >= p.width) return;
  const int32_t* places = from + row * p.width;
  const int32_t own = places[ownRun + rank];
  const int64_t begin = ownRun - ownRun % (run * kRunsInMerge);
  for (int64_t other = begin; other < minimum(begin + run * kRunsInMerge, p.width); other += run) {
    int64_t low = other, high = other == ownRun ? other : minimum(other + kept, p.width);
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (comesBefore(p, in + row * p.width, places[middle], own)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    rank += low - other;
  }
  if (rank < p.count) to[row * pitch + begin + rank] = own;
}

template <class T>
void sortRows(runtime::Step& step, const Sorting& p, const T* in, int64_t* out, int32_t* scratch) {
  const int64_t values = p.rows * p.width;
  if (p.width <= kFirstSortedRun) {
    return launchForItems(sortRunsKernel<T, int64_t>, values, step.stream(), p, in, out, p.count);
  }
  int32_t* from = scratch;
  launchForItems(sortRunsKernel<T, int32_t>, values, step.stream(), p, in, from, p.width);
  for (int64_t run = kFirstSortedRun;; run *= kRunsInMerge) {
    const int64_t items = p.rows * ((p.width + run - 1) / run) * minimum(run, p.count);
    if (run * kRunsInMerge >= p.width) {
      return launchForItems(mergeSortedKernel<T, int64_t>, items, step.stream(), p, run, in, from,
                            out, p.count);
    }
    int32_t* to = from == scratch ? scratch + values : scratch;
    launchForItems(mergeSortedKernel<T, int32_t>, items, step.stream(), p, run, in, from, to,
                   p.width);
    from = to;
  }
}

}  // namespace partita::kernels
