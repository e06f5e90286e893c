#pragma once

// A product of a few rows with weights that are stored [n, k], plain or narrow. Its time is that of
// reading the weights.
//
// A block takes tiles of 16 rows of the weights, and its warps share a tile's chunks of 128 bytes a
// row. Each warp streams its chunks through a ring in shared memory, which it fills while earlier
// kernels still run. The weights are the tensor cores' left operand, so 8 rows cost as much as one.

#include "runtime/core/step.h"
#include "runtime/kernels/activations.h"
#include "runtime/kernels/few_rows.h"
#include "runtime/kernels/makers.cuh"
#include "runtime/kernels/narrow_levels.cuh"

namespace partita::kernels {

// As runtime::Matmul says.
struct FewRows {
  const void *a = nullptr, *b = nullptr, *bias = nullptr, *residual = nullptr;
  void* out = nullptr;
  int m = 0, n = 0, k = 0;
  int64_t pitchA = 0, pitchOut = 0;
  int rowBytes = 0;    // The pitch of b.
  int scalesAt = 0;    // In a row of b.
  int groupShift = 0;  // From a column to its scale.
  runtime::Activation activation = runtime::Activation::None;
  bool isWide = false;
  // For routed rows, of which a block has one: how many of the m are in use, and their experts.
  const int32_t *count = nullptr, *expertOfRow = nullptr;
  int64_t expertBytes = 0;
};

namespace few_rows {

constexpr int kWarps = kFewRowsThreads / kWarpSize, kTileColumns = 16, kTileRows = 8;
constexpr int kChunkBytes = 128, kCopyBytes = 16, kStages = 3;

// How the work is dealt to blocks.
struct Shares {
  int rows = 0;    // Of a block.
  int groups = 0;  // Of that many rows. The blocks of a group take the tiles in turn.
  bool isStaged = false;
};

template <class T, NarrowFormat kFormat>
class WeightRing {
 public:
  using Levels = EightLevels<T, kFormat>;
  static constexpr int kRunBytes = kFewRowsRun * Levels::kBits / 8;
  static constexpr int kRuns = kChunkBytes / kRunBytes, kColumns = kRuns * kFewRowsRun;
  // A row's codes, and then the 16 bytes of it that hold their scales.
  static constexpr int kPitch = kChunkBytes + kCopyBytes, kStageBytes = kTileColumns * kPitch;
  static constexpr int kBlockBytes = kWarps * kStages * kStageBytes;

  __device__ __forceinline__ WeightRing(const FewRows& p, const uint8_t* weights, uint8_t* shared,
                                        int firstTile, int tileStride)
      : p_(p),
        weights_(weights),
        stages_(shared + warp() * kStages * kStageBytes),
        tileStride_(tileStride),
        nextTile_(firstTile) {
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) request(stages_ + stage * kStageBytes);
  }

  // The first of the tile's two rows that this lane has. The second is 8 later. They are dealt so
  // that lanes which read together find different banks.
  static __device__ __forceinline__ int ownRow() {
    const int quad = lane() / 4;
    return quad % kRuns * (8 / kRuns) + quad / kRuns;
  }

  // Adds the products of this warp's share of the next tile. `rows` are those that this lane reads.
  template <int kTiles>
  __device__ __forceinline__ void multiply(const T* const (&rows)[kTiles],
                                           float (&sums)[kTiles][4]) {
#pragma unroll 1
    for (int turn = 0; turn < p_.k; turn += kWarps * kColumns) {
      const int first = turn + warp() * kColumns;
      uint8_t* stage = stages_ + stage_ * kStageBytes;
      awaitCopyGroupsBut<kStages - 1>();
      warpBarrier();
      if (first + kColumns <= p_.k) {
#pragma unroll
        for (int run = 0; run < kRuns; ++run) multiplyRun(stage, first, run, rows, sums);
      } else {
#pragma unroll 1
        for (int run = 0; first + run * kFewRowsRun < p_.k; ++run) {
          multiplyRun(stage, first, run, rows, sums);
        }
      }
      warpBarrier();
      request(stage);
      stage_ = stage_ + 1 == kStages ? 0 : stage_ + 1;
    }
  }

 private:
  using ScaleBits = typename Levels::ScaleBits;

  static __device__ __forceinline__ int warp() { return static_cast<int>(threadIdx.x / kWarpSize); }
  static __device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }

  // In bytes from a row's first scale.
  __device__ __forceinline__ unsigned scaleOffsetOf(unsigned column) const {
    return (Levels::kBits == 4 ? column / kFewRowsRun : column >> p_.groupShift) *
           sizeof(ScaleBits);
  }

  // Starts to copy the next chunk, if there is one. Rows past the last repeat it.
  __device__ __forceinline__ void request(uint8_t* stage) {
    const int first = nextTurn_ + warp() * kColumns, firstRow = nextTile_ * kTileColumns;
    if (first < p_.k && firstRow < p_.n) {
      const uint8_t* tile = weights_ + int64_t{firstRow} * p_.rowBytes;
      const auto copy = [&](int row, int to, unsigned from) {
        const auto start = static_cast<unsigned>(minimum(row, p_.n - 1 - firstRow) * p_.rowBytes);
        copyToShared(stage + row * kPitch + to, tile + (start + from));
      };
      constexpr int kInRow = kChunkBytes / kCopyBytes;
      const int byte = lane() % kInRow * kCopyBytes;
      if (first + byte / kRunBytes * kFewRowsRun < p_.k) {
#pragma unroll
        for (int each = 0; each < kTileColumns; each += kWarpSize / kInRow) {
          copy(each + lane() / kInRow, byte,
               static_cast<unsigned>(first) / 8 * Levels::kBits + byte);
        }
      }
      if (Levels::kIsNarrow && lane() < kTileColumns) {
        copy(lane(), kChunkBytes, p_.scalesAt + scaleOffsetOf(first) / kCopyBytes * kCopyBytes);
      }
    }
    closeCopyGroup();
    nextTurn_ += kWarps * kColumns;
    if (nextTurn_ < p_.k) return;
    nextTurn_ = 0;
    nextTile_ += tileStride_;
  }

  // A sum may take its terms in any order, so a lane's eight columns are its share of two products.
  template <int kTiles>
  __device__ __forceinline__ void multiplyRun(const uint8_t* stage, int first, int run,
                                              const T* const (&rows)[kTiles],
                                              float (&sums)[kTiles][4]) const {
    const int column = first + run * kFewRowsRun;
    uint32_t left[2][4];
    float scales[2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint8_t* row = stage + (half * 8 + ownRow()) * kPitch;
      const auto codes = loadVector<Levels::kBits / 4>(
          reinterpret_cast<const uint32_t*>(row + run * kRunBytes + lane() % 4 * (kRunBytes / 4)));
      uint32_t scale = 0;
      if constexpr (Levels::kIsNarrow) {
        const unsigned offset = Levels::kBits == 4
                                    ? scaleOffsetOf(first) % kCopyBytes + run * sizeof(ScaleBits)
                                    : scaleOffsetOf(column) % kCopyBytes;
        scale = loadVector<1>(reinterpret_cast<const ScaleBits*>(row + kChunkBytes + offset))[0];
        scales[half] = Levels::scaleOf(scale);
      }
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        left[pair / 2][pair % 2 * 2 + half] = Levels::pairOf(codes, pair, scale);
      }
    }
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const auto right = loadVector<4>(reinterpret_cast<const uint32_t*>(rows[tile] + column));
      float ofRun[4] = {};
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        multiplyAdd<T>(ofRun, left[step], Levels::matching(right, step * 2),
                       Levels::matching(right, step * 2 + 1));
      }
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        sums[tile][at] += Levels::kIsNarrow ? ofRun[at] * scales[at / 2] : ofRun[at];
      }
    }
  }

  const FewRows& p_;
  const uint8_t* weights_;
  uint8_t* stages_;
  int tileStride_, nextTile_, nextTurn_ = 0, stage_ = 0;
};

template <class T>
__device__ __forceinline__ float addendAt(const FewRows& p, const void* addends, int64_t at) {
  if (!addends) return 0;
  return p.isWide ? static_cast<const float*>(addends)[at]
                  : static_cast<float>(static_cast<const T*>(addends)[at]);
}

template <class T>
__device__ __forceinline__ void storeResult(const FewRows& p, int64_t at, float sum) {
  if (p.activation == runtime::Activation::Relu) sum = maximum(sum, 0.0F);
  if (p.activation == runtime::Activation::GeluTanh) sum = geluTanh(sum);
  if (p.isWide) {
    static_cast<float*>(p.out)[at] = sum;
  } else {
    static_cast<T*>(p.out)[at] = T(sum);
  }
}

// Its shared memory holds the rings, each warp's sums for a tile, and the rows if they are staged.
// Two of its blocks leave room for one of the next kernel's.
template <class T, NarrowFormat kFormat, int kTiles, class Maker>
__global__ void __launch_bounds__(kFewRowsThreads, kTiles == 1 ? 3 : 2)
    productKernel(const FewRows p, const Shares shares, const Maker maker) {
  using Ring = WeightRing<T, kFormat>;
  letNextKernelStart();
  const auto thread = static_cast<int>(threadIdx.x), block = static_cast<int>(blockIdx.x);
  const int firstRow = block % shares.groups * shares.rows;
  const int rowCount = minimum(shares.rows, p.m - firstRow);
  const auto* weights = static_cast<const uint8_t*>(p.b);
  // The runtime's own build has the most tiles, and cannot know that nothing writes the weights.
  constexpr bool kMayBeRouted = kTiles > 1;
  if (kMayBeRouted) awaitEarlierKernels();
  if (kMayBeRouted && p.count) {
    if (firstRow >= *p.count) return;
    weights += p.expertOfRow[firstRow] * p.expertBytes;
  }
  const int firstTile = block / shares.groups;
  const int tileStride = static_cast<int>(gridDim.x) / shares.groups;
  Ring ring(p, weights, sizedSharedMemory(), firstTile, tileStride);
  if (block == 0) maker.prepare();
  awaitEarlierKernels();

  auto* parts = reinterpret_cast<float*>(sizedSharedMemory() + Ring::kBlockBytes);
  const T* a = static_cast<const T*>(p.a) + firstRow * p.pitchA;
  int64_t pitch = p.pitchA;
  if (kMakes<Maker> || shares.isStaged) {
    T* staged = reinterpret_cast<T*>(parts + kWarps * shares.rows * kTileColumns);
#pragma unroll 1
    for (int row = 0; row < rowCount; ++row) {
      T* padded = staged + row * kFewRowsRun;
      if constexpr (kMakes<Maker>) {
        maker(padded, row * p.k, (row + 1) * p.k);
      } else {
        for (int at = thread * 8; at < p.k; at += kFewRowsThreads * 8) {
          copyToShared(padded + row * p.k + at, a + row * pitch + at);
        }
      }
    }
    if (!kMakes<Maker>) awaitCopies();
    blockBarrier();
    a = staged;
    pitch = p.k + kFewRowsRun;
  }
  const int lane = thread % kWarpSize;
  const T* rows[kTiles];
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    rows[tile] = a + minimum(tile * kTileRows + lane / 4, rowCount - 1) * pitch + lane % 4 * 8;
  }

#pragma unroll 1
  for (int tile = firstTile; tile * kTileColumns < p.n; tile += tileStride) {
    const int column = tile * kTileColumns + thread % kTileColumns;
    const int64_t result = (firstRow + thread / kTileColumns) * p.pitchOut + column;
    const bool hasResult = thread / kTileColumns < rowCount && column < p.n;
    const float bias = hasResult ? addendAt<T>(p, p.bias, column) : 0;
    const float residual = hasResult ? addendAt<T>(p, p.residual, result) : 0;
    float sums[kTiles][4] = {};
    ring.multiply(rows, sums);
#pragma unroll
    for (int at = 0; at < kTiles * 4; ++at) {
      const int row = at / 4 * kTileRows + lane % 4 * 2 + at % 2;
      if (row >= rowCount) continue;
      parts[(thread / kWarpSize * rowCount + row) * kTileColumns + at % 4 / 2 * 8 +
            Ring::ownRow()] = sums[at / 4][at % 4];
    }
    blockBarrier();
    float sum = 0;
    if (hasResult) {
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp)
        sum += parts[warp * rowCount * kTileColumns + thread];
    }
    blockBarrier();
    if (hasResult) storeResult<T>(p, result, sum + bias + residual);
  }
}

}  // namespace few_rows

// False unless the kernel can take the product, however many its rows.
inline bool describeFewRows(const runtime::Matmul& p, FewRows& operands) {
  constexpr int64_t kLargest = 1 << 26, kWholeRow = 30;
  const NarrowRows& narrow = p.narrowB;
  const int64_t rowBytes = narrow.isNarrow() ? p.pitchB : p.pitchB * 2;
  const bool hasOneScale = narrow.group >= narrow.columns;
  const auto misalignment = (reinterpret_cast<uintptr_t>(operands.a) | p.pitchA * 2 |
                             reinterpret_cast<uintptr_t>(operands.b) | rowBytes) %
                            few_rows::kCopyBytes;
  if (p.type == DType::F32 || p.batch != 1 || p.transposeA || !p.transposeB || misalignment != 0 ||
      p.k == 0 || p.k % kFewRowsRun != 0 || (p.m | p.n | p.k | rowBytes) >= kLargest ||
      !(hasOneScale || std::has_single_bit(static_cast<uint64_t>(narrow.group)))) {
    return false;
  }
  operands.m = static_cast<int>(p.m);
  operands.n = static_cast<int>(p.n);
  operands.k = static_cast<int>(p.k);
  operands.pitchA = p.pitchA;
  operands.pitchOut = p.pitchOut;
  operands.rowBytes = static_cast<int>(rowBytes);
  operands.scalesAt = static_cast<int>(narrow.codeBytes());
  operands.groupShift =
      hasOneScale ? kWholeRow : std::countr_zero(static_cast<uint64_t>(narrow.group));
  operands.activation = p.activation;
  operands.isWide = p.isWide;
  return true;
}

// With one tile of rows, no earlier kernel of the step may write the weights.
template <class T, NarrowFormat kFormat, int kTiles, class Maker = Stored>
void launchFewRows(const FewRows& p, void* stream, const Maker& maker = {}) {
  using namespace few_rows;
  if (p.m == 0 || p.n == 0) return;
  const int rows = p.count ? 1 : minimum(p.m, kTiles * kTileRows);
  const Shares shares{rows, (p.m + rows - 1) / rows, stagesRows(rows, p.k)};
  // All blocks run at once, and have equally many tiles.
  const int tiles = (p.n + kTileColumns - 1) / kTileColumns;
  const int mostBlocks = maximum(2 * multiprocessorCount() / shares.groups, 1);
  const int tilesEach = (tiles + mostBlocks - 1) / mostBlocks;
  const int sharedBytes = WeightRing<T, kFormat>::kBlockBytes +
                          rows * (kWarps * kTileColumns * int{sizeof(float)} +
                                  (shares.isStaged ? (p.k + kFewRowsRun) * int{sizeof(T)} : 0));
  launchGrid(productKernel<T, kFormat, kTiles, Maker>,
             {int64_t{shares.groups} * ((tiles + tilesEach - 1) / tilesEach), kFewRowsThreads,
              Start::Beside, sharedBytes},
             stream, p, shares, maker);
}

// Step::matmul, for weights that the step never writes.
template <class T, NarrowFormat kFormat>
void multiplyRows(runtime::Step& step, const runtime::Matmul& problem, const void* a, const void* b,
                  const void* bias, const void* residual, void* out) {
  if constexpr (kHasTensorCores) {
    FewRows operands{a, b, bias, residual, out};
    if (problem.m <= few_rows::kTileRows && describeFewRows(problem, operands)) {
      return launchFewRows<T, kFormat, 1>(operands, step.stream());
    }
  }
  step.matmul(problem, a, b, bias, residual, out);
}

// Likewise, but `a` is yet to be made: by `maker` in the kernel, or else by `launchMaker`.
template <class T, NarrowFormat kFormat, class Maker, class Launch>
void multiplyRows(runtime::Step& step, const runtime::Matmul& problem, const void* a, const void* b,
                  const void* bias, const void* residual, void* out, const Maker& maker,
                  const Launch& launchMaker) {
  if constexpr (kHasTensorCores) {
    FewRows operands{a, b, bias, residual, out};
    if (makesOwnRows(problem.m, problem.k) && describeFewRows(problem, operands)) {
      return launchFewRows<T, kFormat, 1>(operands, step.stream(), maker);
    }
  }
  launchMaker();
  multiplyRows<T, kFormat>(step, problem, a, b, bias, residual, out);
}

}  // namespace partita::kernels
