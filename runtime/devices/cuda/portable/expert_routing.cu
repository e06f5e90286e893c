// Top-k, and a counting sort of the slots by their experts. The slots are cut into segments, and a
// warp has one expert's rows in one segment: it counts them, and in a second kernel places them.

#include "runtime/devices/cuda/portable/expert_kernels.h"
#include "runtime/devices/cuda/portable/launching.cuh"
#include "runtime/kernels/expert_rules.h"
#include "runtime/kernels/reduce.cuh"

namespace partita::runtime {
namespace {

using kernels::kWarpSize;
using kernels::launch;

// A warp has a row, and in each round finds the best score below the last.
template <class T>
__global__ void __launch_bounds__(kThreads)
    topKKernel(const TopK p, const T* __restrict__ in, int64_t* __restrict__ out) {
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  for (int64_t row = firstItem() / kWarpSize; row < p.rows; row += itemStride() / kWarpSize) {
    int64_t last = kernels::kAboveEveryScore;
    for (int64_t place = 0; place < p.count; ++place) {
      int64_t best = kernels::kBelowEveryScore;
      for (int64_t index = lane; index < p.width; index += kWarpSize) {
        const int64_t key = kernels::scoreKey(static_cast<float>(in[row * p.width + index]), index);
        if (key < last && key > best) best = key;
      }
      last = kernels::rowReduce<kWarpSize>(best, kernels::Max{});
      if (lane == 0) out[row * p.count + place] = kernels::indexOfScore(last);
    }
  }
}

constexpr int64_t kLoadsInFlight = 4, kStep = kLoadsInFlight * kWarpSize;

struct Sort {
  kernels::RoutingTable<int32_t> table;
  const int64_t* choices;
  int64_t segments, segmentSlots;

  __device__ __forceinline__ int64_t allSlots() const { return table.tokens * table.slots; }

  // Calls `visit` for each slot of a segment with whether it makes a row for the expert. Whole
  // warps call it, so there may be slots past the last.
  template <class Visitor>
  __device__ __forceinline__ void visitSlots(int64_t expert, int64_t segment,
                                             const Visitor& visit) const {
    const int64_t end = kernels::minimum((segment + 1) * segmentSlots, allSlots());
    for (int64_t first = segment * segmentSlots; first < end; first += kStep) {
      const int64_t mine = first + threadIdx.x % kWarpSize;
      bool isNamed[kLoadsInFlight];
#pragma unroll
      for (int64_t i = 0; i < kLoadsInFlight; ++i) {
        isNamed[i] = mine + i * kWarpSize < end && choices[mine + i * kWarpSize] == expert;
      }
#pragma unroll
      for (int64_t i = 0; i < kLoadsInFlight; ++i) {
        if (first + i * kWarpSize >= end) break;
        const int64_t at = mine + i * kWarpSize;
        visit(at, isNamed[i] && makesRow(at));
      }
    }
  }

  __device__ __forceinline__ bool makesRow(int64_t at) const {
    const int64_t slot = at % table.slots;
    return kernels::expertOfSlot(choices + at - slot, slot, table.experts) >= 0;
  }
};

__global__ void __launch_bounds__(kThreads) countRowsKernel(const Sort sort) {
  const kernels::RoutingTable<int32_t>& table = sort.table;
  // What stands unless the next kernel finds a row, or an expert.
  for (int64_t at = firstItem(); at < sort.allSlots(); at += itemStride()) table.rowOfSlot[at] = -1;
  if (firstItem() == 0) *table.count = table.firstRows[0] = 0;

  const int64_t part = firstItem() / kWarpSize;
  if (part >= table.experts * sort.segments) return;
  int32_t count = 0;
  sort.visitSlots(part / sort.segments, part % sort.segments,
                  [&](int64_t /*at*/, bool makesRow) { count += makesRow ? 1 : 0; });
  count = kernels::rowReduce<kWarpSize>(count, kernels::Sum{});
  if (threadIdx.x % kWarpSize == 0) table.scratch[part] = count;
}

__global__ void __launch_bounds__(kThreads) placeRowsKernel(const Sort sort) {
  const kernels::RoutingTable<int32_t>& table = sort.table;
  const int64_t part = firstItem() / kWarpSize, parts = table.experts * sort.segments;
  if (part >= parts) return;
  const int64_t expert = part / sort.segments, segment = part % sort.segments;
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  int32_t next = 0;
#pragma unroll 8
  for (int64_t earlier = lane; earlier < part; earlier += kWarpSize) next += table.scratch[earlier];
  next = kernels::rowReduce<kWarpSize>(next, kernels::Sum{});
  if (lane == 0 && segment == 0) table.firstRows[expert] = next;

  sort.visitSlots(expert, segment, [&](int64_t at, bool makesRow) {
    const int32_t upToMine = kernels::warpInclusiveSum<int32_t>(makesRow ? 1 : 0);
    if (makesRow) {
      const int32_t row = next + upToMine - 1;
      table.rowOfSlot[at] = row;
      table.tokenOfRow[row] = static_cast<int32_t>(at / table.slots);
      table.expertOfRow[row] = static_cast<int32_t>(expert);
    }
    next += kernels::warpBroadcast(upToMine, kWarpSize - 1);
  });
  if (lane == 0 && part == parts - 1) *table.count = table.firstRows[table.experts] = next;
}

}  // namespace

void launchTopK(const TopK& problem, const void* in, int64_t* out, void* stream) {
  visitFloatType(problem.type, [&](auto element) {
    launch(topKKernel<decltype(element)>, blocksFor(problem.rows * kWarpSize), kThreads, stream,
           problem, in, out);
  });
}

void launchRouting(const Routing& routing, const int64_t* choices, int32_t* table, void* stream) {
  constexpr int64_t kLeastSegmentSlots = 4 * kStep;
  const int64_t slots = routing.tokens * routing.slots;
  const int64_t segmentSlots =
      kernels::maximum(kLeastSegmentSlots, roundUp(ceilDiv(slots, Routing::kSegments), kStep));
  const int64_t segments = kernels::maximum<int64_t>(1, ceilDiv(slots, segmentSlots));
  const Sort sort{kernels::partsOf(routing, table), choices, segments, segmentSlots};
  const int64_t blocks = ceilDiv(routing.experts * segments, kWarps);
  launch(countRowsKernel, kernels::maximum(blocks, segments), kThreads, stream, sort);
  launch(placeRowsKernel, blocks, kThreads, stream, sort);
}

}  // namespace partita::runtime
