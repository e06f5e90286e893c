// Dispatch and combine. In all three kernels a thread moves kLanes columns at a time.

#include <bit>

#include "runtime/devices/cuda/portable/expert_kernels.h"
#include "runtime/devices/cuda/portable/launching.cuh"
#include "runtime/kernels/expert_rules.h"
#include "runtime/kernels/reduce.cuh"

namespace partita::runtime {
namespace {

using kernels::launch;
using kernels::loadVector;
using kernels::storeVector;
using kernels::Vector;
using Table = kernels::RoutingTable<const int32_t>;

// The threads that share a row. Their number is a power of two, so that none has to divide.
struct Team {
  int bits;

  explicit Team(int64_t vectors)
      : bits(static_cast<int>(
            std::bit_width(static_cast<uint64_t>(kernels::minimum<int64_t>(vectors, kThreads))) -
            1)) {}
  int64_t blocks(int64_t rows) const { return blocksFor(rows << bits); }

  __device__ __forceinline__ int64_t size() const { return int64_t{1} << bits; }
  __device__ __forceinline__ int64_t member() const { return firstItem() & (size() - 1); }
  __device__ __forceinline__ int64_t firstRow() const { return firstItem() >> bits; }
  __device__ __forceinline__ int64_t rowStride() const { return itemStride() >> bits; }
};

template <class To, class From, int kLanes>
__device__ __forceinline__ Vector<To, kLanes> converted(const Vector<From, kLanes>& from) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else {
    Vector<To, kLanes> to;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = To(static_cast<float>(from[lane]));
    return to;
  }
}

// It goes by tokens and not by rows, so that it reads what a token's rows share only once.
template <class Row, class Array, int kLanes>
__global__ void __launch_bounds__(kThreads)
    dispatchKernel(const RowMove move, const Table table, const Team team,
                   const Array* __restrict__ array, Row* __restrict__ rows) {
  for (int64_t token = team.firstRow(); token < table.tokens; token += team.rowStride()) {
    const int32_t* rowOfSlot = table.rowOfSlot + token * table.slots;
    for (int64_t at = team.member() * kLanes; at < move.width; at += team.size() * kLanes) {
      Vector<Row, kLanes> part = {};
      bool isLoaded = false;
      for (int64_t slot = 0; slot < table.slots; ++slot) {
        const int64_t row = rowOfSlot[slot];
        if (row < 0) continue;
        if (!isLoaded) {
          const int64_t place = kernels::placeOfRow(move, table, row);
          part = converted<Row>(loadVector<kLanes>(array + place + at));
          isLoaded = move.expertStride == 0;
        }
        storeVector(rows + row * move.width + at, part);
      }
    }
  }
}

// For an array that has tokens. Each of its `targets` rows takes from a token's slots.
template <class Row, class Array, int kLanes>
__global__ void __launch_bounds__(kThreads)
    sumSlotsKernel(const RowMove move, const Table table, const Team team, int64_t targets,
                   const Row* __restrict__ rows, Array* __restrict__ array) {
  constexpr int kLoadsInFlight = 4;
  for (int64_t target = team.firstRow(); target < targets; target += team.rowStride()) {
    int64_t token = target;
    int32_t firstRow = 0, endRow = INT32_MAX;
    if (move.expertStride != 0) {
      const bool hasTokensInside = move.tokenStride < move.expertStride;
      const int64_t inner = hasTokensInside ? table.tokens : table.experts;
      const int64_t outer = target / inner, rest = target - outer * inner;
      // Equal strides mean that one of the two dimensions has size 1, so either order is right.
      const int64_t expert = hasTokensInside ? outer : rest;
      token = hasTokensInside ? rest : outer;
      firstRow = table.firstRows[expert];
      endRow = table.firstRows[expert + 1];
    }
    const int32_t* rowOfSlot = table.rowOfSlot + token * table.slots;
    for (int64_t at = team.member() * kLanes; at < move.width; at += team.size() * kLanes) {
      Vector<float, kLanes> sums = {};
      for (int64_t first = 0; first < table.slots; first += kLoadsInFlight) {
        Vector<Row, kLanes> parts[kLoadsInFlight] = {};
#pragma unroll
        for (int i = 0; i < kLoadsInFlight; ++i) {
          const int32_t row = first + i < table.slots ? rowOfSlot[first + i] : -1;
          if (row >= firstRow && row < endRow) {
            parts[i] = loadVector<kLanes>(rows + row * move.width + at);
          }
        }
#pragma unroll
        for (const Vector<Row, kLanes>& part : parts) addTo(sums, part);
      }
      storeVector(array + target * move.width + at, converted<Array>(sums));
    }
  }
}

constexpr int kAcross = 8;

// For an array without tokens. A block has kAcross vectors of one expert.
template <class Row, class Array, int kLanes>
__global__ void __launch_bounds__(kThreads)
    sumExpertsKernel(const RowMove move, const Table table, const Row* __restrict__ rows,
                     Array* __restrict__ array) {
  const int64_t expert = blockIdx.x % table.experts;
  const int64_t at = (blockIdx.x / table.experts * kAcross + threadIdx.x % kAcross) * kLanes;
  const int64_t end = at < move.width ? table.firstRows[expert + 1] : 0;
  Vector<float, kLanes> sums = {};
#pragma unroll 4
  for (int64_t row = table.firstRows[expert] + threadIdx.x / kAcross; row < end;
       row += kThreads / kAcross) {
    addTo(sums, loadVector<kLanes>(rows + row * move.width + at));
  }
  sums = kernels::columnReduce<kAcross, kThreads>(sums, kernels::Sum{});
  if (threadIdx.x < kAcross && at < move.width) {
    storeVector(array + expert * move.expertStride + at, converted<Array>(sums));
  }
}

// Calls `visit` with values of the two types and the number of lanes, unless the width is 0.
template <class Visitor>
void visitKinds(const RowMove& move, const void* rows, const void* array, const Visitor& visit) {
  if (move.width == 0) return;
  const auto visitFloat = [](DType type, const auto& with) { visitFloatType(type, with); };
  kernels::visitMoveTypes(move, visitFloat, [&](auto row, auto element) {
    constexpr size_t kBytes = sizeof(row) < sizeof(element) ? sizeof(row) : sizeof(element);
    if (suitsVectors({rows, array}, (move.width | move.expertStride | move.tokenStride) * kBytes)) {
      visit(row, element, std::integral_constant<int, kVectorBytes / kBytes>{});
    } else {
      visit(row, element, std::integral_constant<int, 1>{});
    }
  });
}

}  // namespace

void launchDispatch(const RowMove& move, const int32_t* table, const void* array, void* rows,
                    void* stream) {
  if (isFp8(move.rowType)) {
    // Rows of one type are only copied, and these have an even width.
    const RowMove pairs{move.routing,   DType::BF16,           DType::BF16,
                        move.width / 2, move.expertStride / 2, move.tokenStride / 2};
    return launchDispatch(pairs, table, array, rows, stream);
  }
  visitKinds(move, rows, array, [&](auto row, auto element, auto lanes) {
    constexpr int kLanes = decltype(lanes)::value;
    const Team team(move.width / kLanes);
    launch(dispatchKernel<decltype(row), decltype(element), kLanes>,
           team.blocks(move.routing.tokens), kThreads, stream, move,
           kernels::partsOf(move.routing, table), team, array, rows);
  });
}

void launchCombine(const RowMove& move, const int32_t* entries, const void* rows, void* array,
                   void* stream) {
  const Table table = kernels::partsOf(move.routing, entries);
  visitKinds(move, rows, array, [&](auto row, auto element, auto lanes) {
    using Row = decltype(row);
    using Array = decltype(element);
    constexpr int kLanes = decltype(lanes)::value;
    const int64_t vectors = move.width / kLanes;
    if (move.tokenStride == 0) {
      launch(sumExpertsKernel<Row, Array, kLanes>, table.experts * ceilDiv(vectors, kAcross),
             kThreads, stream, move, table, rows, array);
    } else {
      const int64_t targets = table.tokens * (move.expertStride == 0 ? 1 : table.experts);
      const Team team(vectors);
      launch(sumSlotsKernel<Row, Array, kLanes>, team.blocks(targets), kThreads, stream, move,
             table, team, targets, rows, array);
    }
  });
}

}  // namespace partita::runtime
