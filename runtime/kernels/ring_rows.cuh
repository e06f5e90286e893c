#pragma once

#include "runtime/kernels/cuda.cuh"
#include "runtime/kernels/ring_rows.h"

namespace partita::kernels {

constexpr int kRowThreads = 256;
constexpr int kRowRun = 8;  // The elements that a thread moves at once.

template <class T>
__device__ __forceinline__ void addRun(const T* row, int64_t column, float weight,
                                       float (&sums)[kRowRun]) {
  if (!row) return;
  const Vector<T, kRowRun> run = loadVector<kRowRun>(row + column);
#pragma unroll
  for (int lane = 0; lane < kRowRun; ++lane) sums[lane] += weight * static_cast<float>(run[lane]);
}

// `lanes` neighbouring threads share a row.
template <class In, class Addend, class Out>
__global__ void __launch_bounds__(kRowThreads)
    combineRowsKernel(const RowCounts counts, const RowsAt<In> in, const RowsAt<Addend> addend,
                      const RowsAt<Out> out, int lanes, bool movesRuns) {
  const int64_t index = int64_t{blockIdx.x} * (kRowThreads / lanes) + threadIdx.x / lanes;
  const int lane = threadIdx.x % lanes;
  const CombinedRow<In, Addend, Out> row(counts, minimum(index, counts.rows() - 1), in, addend,
                                         out);
  // All have read the statistics before any writes them.
  if (out.statistics) blockBarrier();
  if (index >= counts.rows()) return;
  if (lane == 0) row.storeStatistic();
  if (!row.result) return;
  if (!movesRuns) {
    for (int64_t column = lane; column < counts.width; column += lanes) row.combineAt(column);
    return;
  }
  const int64_t stride = int64_t{lanes} * kRowRun;
  for (int64_t column = int64_t{lane} * kRowRun; column < counts.width; column += stride) {
    float sums[kRowRun] = {};
    addRun(row.first, column, row.firstWeight, sums);
    addRun(row.second, column, row.secondWeight, sums);
    Vector<Out, kRowRun> run;
#pragma unroll
    for (int at = 0; at < kRowRun; ++at) run[at] = Out(sums[at]);
    storeVector(row.result + column, run);
  }
}

template <class In, class Addend, class Out>
void combineRows(runtime::Step& step, const RowCounts& counts, const RowsAt<In>& in,
                 const RowsAt<Addend>& addend, const RowsAt<Out>& out) {
  const auto isAligned = [](const void* start, const runtime::AttentionStrides& by) {
    return reinterpret_cast<uintptr_t>(start) % 16 == 0 &&
           (by.batch | by.head | by.group | by.position) % kRowRun == 0;
  };
  const bool movesRuns =
      !std::is_integral_v<Out> && counts.width % kRowRun == 0 && isAligned(in.values, in.strides) &&
      isAligned(addend.values, addend.strides) && isAligned(out.values, out.strides);
  int64_t lanes = 1;
  while (lanes < kRowThreads && lanes * (movesRuns ? kRowRun : 1) < counts.width) lanes *= 2;
  const int64_t rowsInBlock = kRowThreads / lanes;
  launch(combineRowsKernel<In, Addend, Out>, (counts.rows() + rowsInBlock - 1) / rowsInBlock,
         kRowThreads, step.stream(), counts, in, addend, out, lanes, movesRuns);
}

}  // namespace partita::kernels
