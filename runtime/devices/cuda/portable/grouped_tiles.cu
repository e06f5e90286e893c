// Grouped products in square tiles. The tiles of all experts are numbered in one sequence, and each
// block takes every gridDim.x-th of them, so only the device needs to know how many there are.

#include "runtime/devices/cuda/portable/expert_kernels.h"
#include "runtime/devices/cuda/portable/grouped_results.cuh"
#include "runtime/devices/cuda/portable/launching.cuh"
#include "runtime/devices/cuda/portable/narrow_values.cuh"
#include "runtime/kernels/expert_rules.h"
#include "runtime/kernels/tensor_cores.cuh"

namespace partita::runtime {
namespace {

using kernels::blockBarrier;
using kernels::ExpertProduct;
using kernels::kWarpSize;
using kernels::Vector;

// A tile's narrow weights: their first row, and the column at which the tile starts in each.
struct NarrowCorner {
  const uint8_t* row;
  uint32_t column;
};

// Calls `visit` with each of this block's tiles, as a product whose m and n are at most kTile.
template <int kTile, class Visitor>
__device__ __forceinline__ void visitTiles(const GroupedProduct& product, const int32_t* firstRows,
                                           const Visitor& visit) {
  const GroupedMatmul& p = product.problem;
  const int64_t across = (p.n + kTile - 1) / kTile;
  int64_t tile = blockIdx.x;  // From the expert's first.
  for (int64_t expert = 0; expert < p.routing.experts; ++expert) {
    const ExpertProduct whole = kernels::productOfExpert(p, firstRows, expert);
    if (whole.k == 0 && p.accumulates) continue;
    const int64_t down = (whole.m + kTile - 1) / kTile;
    for (; tile < down * across; tile += gridDim.x) {
      ExpertProduct part = kernels::columnsOf(p, whole, tile % across * kTile, kTile);
      const int64_t first = tile / across * kTile;
      part.m = kernels::minimum<int64_t>(kTile, whole.m - first);
      part.a += kernels::givesWeights(p) ? first : first * p.pitchA;
      part.out += first * p.pitchOut;
      const int64_t column = p.transposeB ? 0 : part.b - whole.b;
      visit(part, NarrowCorner{static_cast<const uint8_t*>(product.b) + part.b - column,
                               static_cast<uint32_t>(column)});
    }
    tile -= down * across;
  }
}

namespace plain {

constexpr int kTile = 64, kDepth = 16, kPart = 4;
using Slab = float[kDepth][kTile + kPart];

// Loads kDepth steps of an operand that has `size` rows or columns and `depth` steps left.
// `valueAt` takes a row and a column of it, as it is stored.
template <class ValueAt>
__device__ __forceinline__ void load(Slab& slab, const ValueAt& valueAt, bool hasStepsInRows,
                                     int64_t size, int64_t firstStep, int64_t depth) {
#pragma unroll
  for (int item = static_cast<int>(threadIdx.x); item < kDepth * kTile; item += kThreads) {
    const int step = hasStepsInRows ? item % kDepth : item / kTile;
    const int64_t line = hasStepsInRows ? item / kDepth : item % kTile, l = firstStep + step;
    slab[step][line] = line < size && l < depth
                           ? valueAt(hasStepsInRows ? line : l, hasStepsInRows ? l : line)
                           : 0.0F;
  }
}

// A thread has kPart x kPart results.
template <class T, bool kIsNarrow>
__global__ void __launch_bounds__(kThreads, kIsNarrow ? 2 : 4)
    productKernel(const GroupedProduct product, const int32_t* firstRows) {
  alignas(kVectorBytes) __shared__ Slab left, right;
  const GroupedMatmul& p = product.problem;
  const int thread = static_cast<int>(threadIdx.x);
  const int row = thread / (kTile / kPart) * kPart, column = thread % (kTile / kPart) * kPart;
  visitTiles<kTile>(product, firstRows, [&](const ExpertProduct& tile, NarrowCorner corner) {
    const auto ofA = [&](int64_t i, int64_t j) {
      return static_cast<float>(static_cast<const T*>(product.a)[tile.a + i * p.pitchA + j]);
    };
    const auto ofB = [&](int64_t i, int64_t j) {
      if constexpr (kIsNarrow)
        return p.narrowB.valueAt(corner.row + i * p.pitchB, corner.column + j);
      return static_cast<float>(static_cast<const T*>(product.b)[tile.b + i * p.pitchB + j]);
    };
    float sums[kPart][kPart] = {};
    for (int64_t first = 0; first < tile.k; first += kDepth) {
      load(left, ofA, !kernels::givesWeights(p), tile.m, first, tile.k);
      load(right, ofB, kernels::transposesB(p), tile.n, first, tile.k);
      blockBarrier();
      if (row < tile.m && column < tile.n) {
#pragma unroll
        for (int step = 0; step < kDepth; ++step) {
          const auto x = kernels::loadVector<kPart>(&left[step][row]);
          const auto y = kernels::loadVector<kPart>(&right[step][column]);
#pragma unroll
          for (int at = 0; at < kPart * kPart; ++at) {
            sums[at / kPart][at % kPart] += x[at / kPart] * y[at % kPart];
          }
        }
      }
      blockBarrier();
    }
#pragma unroll
    for (int at = 0; at < kPart * kPart; ++at) {
      const int i = row + at / kPart, j = column + at % kPart;
      if (i >= tile.m || j >= tile.n) continue;
      storeSum<T>(p, product.out, tile.out + i * p.pitchOut + j, sums[at / kPart][at % kPart]);
    }
  });
}

}  // namespace plain

namespace tensor {

constexpr int kTile = 128, kDepth = 32, kLanes = 8;
// A warp has 64 x 32 results, in squares of 16.
constexpr int kSquare = 16, kSquaresDown = 4, kSquaresAcross = 2;
constexpr int kWarpsAcross = kTile / (kSquaresAcross * kSquare);

// kDepth steps of an operand, laid out as it is in memory. The padding spreads rows over the banks.
template <bool kHasStepsInRows>
struct Slab {
  static constexpr int kRows = kHasStepsInRows ? kTile : kDepth;
  static constexpr int kColumns = kHasStepsInRows ? kDepth : kTile;

  alignas(kVectorBytes) uint16_t elements[kRows][kColumns + kLanes];

  // What lies beyond the operand's `size` and `depth` becomes 0, and is not read.
  // FP8 codes, of `codeType`, are aligned, and become bf16.
  template <class Stored>
  __device__ __forceinline__ void load(const Stored* from, DType codeType, int64_t pitch,
                                       bool isAligned, int64_t size, int64_t firstStep,
                                       int64_t depth) {
    const int steps = static_cast<int>(kernels::minimum<int64_t>(depth - firstStep, kDepth));
    const int rows = kHasStepsInRows ? static_cast<int>(size) : steps;
    const int columns = kHasStepsInRows ? steps : static_cast<int>(size);
    from += kHasStepsInRows ? firstStep : firstStep * pitch;
#pragma unroll
    for (int first = 0; first < kRows * kColumns; first += kThreads * kLanes) {
      const int at = first + static_cast<int>(threadIdx.x) * kLanes;
      const int row = at / kColumns, column = at % kColumns;
      uint16_t* to = &elements[row][column];
      if (row >= rows || column >= columns) {
        kernels::storeVector(to, Vector<uint16_t, kLanes>{});
      } else if constexpr (sizeof(Stored) == 1) {
        const auto codes = kernels::loadVector<kLanes>(from + row * pitch + column);
        Vector<uint16_t, kLanes> values;
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          values[lane] = __builtin_bit_cast(uint32_t, valueOfCode(codeType, codes[lane])) >> 16;
        }
        kernels::storeVector(to, values);
      } else if (isAligned) {
        kernels::copyToShared(to, from + row * pitch + column);
      } else {
        for (int lane = 0; lane < kLanes; ++lane) {
          to[lane] = column + lane < columns ? from[row * pitch + column + lane] : uint16_t{0};
        }
      }
    }
  }

  // Likewise. A row's padding may be read, and counts as 0.
  template <class T>
  __device__ __forceinline__ void loadNarrow(const GroupedMatmul& p, NarrowCorner corner, int size,
                                             int firstStep, int depth) {
    const int rows = kHasStepsInRows ? size : depth - firstStep;
    const int columns = kHasStepsInRows ? depth - firstStep : size;
    const uint8_t* from = corner.row + (kHasStepsInRows ? 0 : firstStep * p.pitchB);
    const uint32_t firstColumn = corner.column + (kHasStepsInRows ? firstStep : 0);
#pragma unroll 1
    for (int at = static_cast<int>(threadIdx.x) * kLanes; at < kRows * kColumns;
         at += kThreads * kLanes) {
      const int row = at / kColumns, column = at % kColumns;
      Vector<T, kLanes> values = {};
      if (row < rows && column < columns) {
        values = eightValuesAt<T>(p.narrowB, from + row * p.pitchB, firstColumn + column);
      }
      kernels::storeVector(reinterpret_cast<T*>(&elements[row][column]), values);
    }
  }

  // The square of 16 lines and 16 steps. Word i has lines from i % 2 * 8 and steps from i / 2 * 8.
  __device__ __forceinline__ void read(uint32_t (&words)[4], int line, int step) const {
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
    line += lane / 8 % 2 * 8;
    step += lane / 16 * 8;
    kernels::loadMatrices<!kHasStepsInRows>(words, kHasStepsInRows
                                                       ? &elements[line + lane % 8][step]
                                                       : &elements[step + lane % 8][line]);
  }
};

template <class T, Transposed kTransposed, bool kIsNarrow = false, class Stored = uint16_t>
__global__ void __launch_bounds__(kThreads, 2)
    productKernel(const GroupedProduct product, const int32_t* firstRows, bool isAligned) {
  // One of each is multiplied while the other is loaded.
  __shared__ Slab<kTransposed != Transposed::A> left[2];
  __shared__ Slab<kTransposed == Transposed::B> right[2];
  const GroupedMatmul& p = product.problem;
  const int thread = static_cast<int>(threadIdx.x);
  const int warp = thread / kWarpSize, lane = thread % kWarpSize;
  const int row = warp / kWarpsAcross * kSquaresDown * kSquare;
  const int column = warp % kWarpsAcross * kSquaresAcross * kSquare;
  visitTiles<kTile>(product, firstRows, [&](const ExpertProduct& tile, NarrowCorner corner) {
    float sums[kSquaresDown][2 * kSquaresAcross][4] = {};
    const auto multiply = [&](int buffer, int step) {
      uint32_t x[4], y[kSquaresAcross][4];
#pragma unroll
      for (int j = 0; j < kSquaresAcross; ++j) right[buffer].read(y[j], column + j * kSquare, step);
#pragma unroll
      for (int i = 0; i < kSquaresDown; ++i) {
        left[buffer].read(x, row + i * kSquare, step);
#pragma unroll
        for (int j = 0; j < 2 * kSquaresAcross; ++j) {
          kernels::multiplyAdd<T>(sums[i][j], x, y[j / 2][j % 2], y[j / 2][j % 2 + 2]);
        }
      }
    };
    int buffer = 0;
    for (int64_t next = 0; next < tile.k + kDepth; next += kDepth, buffer ^= 1) {
      if (next < tile.k) {
        left[buffer ^ 1].load(static_cast<const Stored*>(product.a) + tile.a, p.fp8.a, p.pitchA,
                              isAligned, tile.m, next, tile.k);
        if constexpr (kIsNarrow) {
          right[buffer ^ 1].template loadNarrow<T>(p, corner, tile.n, next, tile.k);
        } else {
          right[buffer ^ 1].load(static_cast<const Stored*>(product.b) + tile.b, p.fp8.b, p.pitchB,
                                 isAligned, tile.n, next, tile.k);
        }
      }
      if (next > 0 && row < tile.m && column < tile.n) {
#pragma unroll
        for (int step = 0; step < kDepth; step += kSquare) multiply(buffer, step);
      }
      kernels::awaitCopies();
      blockBarrier();
    }
#pragma unroll
    for (int at = 0; at < kSquaresDown * kSquaresAcross * 8; ++at) {
      const int down = at / (kSquaresAcross * 8), across = at / 4 % (2 * kSquaresAcross);
      const int i = row + down * kSquare + at % 4 / 2 * 8 + lane / 4;
      const int j = column + across * 8 + lane % 4 * 2 + at % 2;
      if (i >= tile.m || j >= tile.n) continue;
      storeSum<T>(p, product.out, tile.out + i * p.pitchOut + j, sums[down][across][at % 4]);
    }
  });
}

}  // namespace tensor

// A block that finds no tile still reads every expert's count, so there are no more than fill a GPU
// a few times.
int64_t blocksForTiles(const GroupedMatmul& p, int tile) {
  constexpr int64_t kMostBlocks = 1024;
  const int64_t experts = p.routing.experts, rows = p.routing.mostRows();
  const int64_t down = kernels::givesWeights(p) ? experts * ceilDiv(p.k, tile)
                                                : rows / tile + kernels::minimum(experts, rows);
  return kernels::minimum(down * ceilDiv(p.n, tile), kMostBlocks);
}

}  // namespace

void launchTiledProduct(const GroupedProduct& product, void* stream) {
  const GroupedMatmul& p = product.problem;
  if (p.fp8.exist) {
    if constexpr (!kernels::kHasTensorCores) fail("this GPU has no products in FP8");
    return kernels::launch(tensor::productKernel<kernels::bf16, Transposed::B, false, uint8_t>,
                           blocksForTiles(p, tensor::kTile), kThreads, stream, product,
                           product.firstRows(), true);
  }
  const bool isNarrow = p.narrowB.isNarrow();
  visitFloatType(p.type, [&](auto element) {
    using T = decltype(element);
    if constexpr (sizeof(T) == 2 && kernels::kHasTensorCores) {
      const Transposed transposed = transposedOperand(p);
      using enum Transposed;
      const auto ofPlain = transposed == A   ? tensor::productKernel<T, A>
                           : transposed == B ? tensor::productKernel<T, B>
                                             : tensor::productKernel<T, Neither>;
      const auto ofNarrow = transposed == B ? tensor::productKernel<T, B, true>
                                            : tensor::productKernel<T, Neither, true>;
      kernels::launch(isNarrow ? ofNarrow : ofPlain, blocksForTiles(p, tensor::kTile), kThreads,
                      stream, product, product.firstRows(), hasAlignedRows(product));
    } else {
      kernels::launch(isNarrow ? plain::productKernel<T, true> : plain::productKernel<T, false>,
                      blocksForTiles(p, plain::kTile), kThreads, stream, product,
                      product.firstRows());
    }
  });
}

}  // namespace partita::runtime
