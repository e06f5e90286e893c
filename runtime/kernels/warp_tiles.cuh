#pragma once

// Attention's products on the tensor cores. A block owns 64 rows of one side (queries or keys), and
// each warp keeps 16 of them in its registers. The other side passes through shared memory. A lane
// has parts of two of its warp's rows, which are called its halves.

#include "runtime/kernels/attention_tiles.cuh"
#include "runtime/kernels/tensor_cores.cuh"

namespace partita::kernels {

constexpr int kBlockRows = kAttentionWarps * 16;

// How the other side's rows pass. Shared memory holds two tiles of them, of both widths. A warp
// works on a slice of at most kMostRows at a time, since its scores must fit in registers.
template <int kWidths, int kMostRows>
struct Passage {
  static constexpr int kTileRows = kWidths <= 128 ? 64 : kWidths <= 320 ? 32 : 16;
  static constexpr int kRows = kTileRows < kMostRows ? kTileRows : kMostRows;
  static constexpr int kSlices = kTileRows / kRows, kSlots = 2 * kSlices;
};

template <class T, int kKeyWidth, int kValueWidth>
constexpr bool kFitsWarpTiles = kHasTensorCores && sizeof(T) == 2 && kKeyWidth % 16 == 0 &&
                                kValueWidth % 16 == 0 && kKeyWidth <= 256 && kValueWidth <= 256;

// Counted from the block's first.
__device__ __forceinline__ int ownRow(int half) {
  return warpIndex() * 16 + half * 8 + laneIndex() / 4;
}
// The first of a lane's two columns in every eight.
__device__ __forceinline__ int ownColumn() { return laneIndex() % 4 * 2; }

// Rows past the last repeat it.
template <class T>
__device__ __forceinline__ const T* rowOrLast(const HeadRows<T>& rows, int row) {
  return rows.start + minimum<int64_t>(row, rows.count - 1) * rows.pitch;
}

// A warp's own rows, as the left side of multiplyAdd. Unless they are held in registers, each use
// reads them again, from the cache.
template <class T, int kWidth, bool kIsHeld = true>
class WarpRows {
 public:
  __device__ __forceinline__ explicit WarpRows(const HeadRows<T>& from)
      : halves_{rowOrLast(from, ownRow(0)) + ownColumn(),
                rowOrLast(from, ownRow(1)) + ownColumn()} {
    if constexpr (kIsHeld) {
#pragma unroll
      for (int part = 0; part < kWidth / 16; ++part) load(part, held_[part]);
    }
  }

  // Calls visit(part, words) for each 16 columns.
  template <class Visitor>
  __device__ __forceinline__ void forEachPart(const Visitor& visit) const {
    if constexpr (kIsHeld) {
#pragma unroll
      for (int part = 0; part < kWidth / 16; ++part) visit(part, held_[part]);
    } else {
#pragma unroll 2
      for (int part = 0; part < kWidth / 16; ++part) {
        uint32_t words[4];
        load(part, words);
        visit(part, words);
      }
    }
  }

 private:
  __device__ __forceinline__ void load(int part, uint32_t (&words)[4]) const {
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      const T* pair = halves_[at % 2] + part * 16 + at / 2 * 8;
      words[at] = loadVector<1>(reinterpret_cast<const uint32_t*>(pair))[0];
    }
  }

  const T* halves_[2];
  uint32_t held_[kIsHeld ? kWidth / 16 : 1][4];
};

// Rows of the other side in shared memory. The pitch puts any eight of them in different banks.
template <class T, int kRows, int kWidth>
struct alignas(16) StagedRows {
  T rows[kRows][kWidth + 8];

  __device__ __forceinline__ void startLoading(const HeadRows<T>& from) {
    constexpr int kRuns = kWidth / 8;
    for (int at = static_cast<int>(threadIdx.x); at < kRows * kRuns; at += kAttentionThreads) {
      const int row = at / kRuns, column = at % kRuns * 8;
      copyToShared(&rows[row][column], rowOrLast(from, row) + column);
    }
  }
};

// Sums in f32, with kColumns for each of a warp's rows.
template <int kColumns>
struct WarpSums {
  float values[kColumns / 8][4] = {};

  // Calls visit(index, half, column) for each of the lane's.
  template <class Visitor>
  static __device__ __forceinline__ void forEach(const Visitor& visit) {
#pragma unroll
    for (int index = 0; index < kColumns / 2; ++index) {
      visit(index, index / 2 % 2, index / 4 * 8 + ownColumn() + index % 2);
    }
  }
  __device__ __forceinline__ float& operator[](int index) { return values[index / 4][index % 4]; }

  // sums[row, column] += own[row] . other[column]
  template <class T, int kWidth, bool kIsHeld>
  __device__ __forceinline__ void addDots(const WarpRows<T, kWidth, kIsHeld>& own,
                                          const StagedRows<T, kColumns, kWidth>& other) {
    const int row = laneIndex() / 16 * 8 + laneIndex() % 8, column = laneIndex() / 8 % 2 * 8;
    own.forEachPart([&](int part, const uint32_t (&words)[4]) {
#pragma unroll
      for (int first = 0; first < kColumns; first += 16) {
        uint32_t right[4];
        loadMatrices<false>(right, &other.rows[first + row][part * 16 + column]);
        multiplyAdd<T>(values[first / 8], words, right[0], right[1]);
        multiplyAdd<T>(values[first / 8 + 1], words, right[2], right[3]);
      }
    });
  }

  // sums[row] += the sum over j of weights[row, j] * other[j], with the weights rounded to T.
  template <class T, int kRows>
  __device__ __forceinline__ void addWeighted(const WarpSums<kRows>& weights,
                                              const StagedRows<T, kRows, kColumns>& other) {
    const int row = laneIndex() % 16, column = laneIndex() / 16 * 8;
#pragma unroll
    for (int first = 0; first < kRows; first += 16) {
      uint32_t left[4], right[4];
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        const float* pair = &weights.values[first / 8 + at / 2][at % 2 * 2];
        left[at] = packPair<T>(pair[0], pair[1]);
      }
#pragma unroll
      for (int start = 0; start < kColumns; start += 16) {
        loadMatrices<true>(right, &other.rows[first + row][start + column]);
        multiplyAdd<T>(values[start / 8], left, right[0], right[1]);
        multiplyAdd<T>(values[start / 8 + 1], left, right[2], right[3]);
      }
    }
  }

  // Times `factor`. `tile` is where the first of the block's `count` rows goes.
  template <class T>
  __device__ __forceinline__ void storeHalf(int half, float factor, T* tile, int64_t pitch,
                                            int64_t count) const {
    if (ownRow(half) >= count) return;
    T* row = tile + ownRow(half) * pitch + ownColumn();
#pragma unroll
    for (int eight = 0; eight < kColumns / 8; ++eight) {
      const float* pair = &values[eight][half * 2];
      storeVector(reinterpret_cast<uint32_t*>(row + eight * 8),
                  Vector<uint32_t, 1>{{packPair<T>(pair[0] * factor, pair[1] * factor)}});
    }
  }
};

enum class Side { Queries, Keys };

// What a lane's two rows see of the other side. Positions fit in 32 bits.
template <class Bias, Side kOwn>
class LaneSight {
 public:
  // `own` are the block's rows, and the bias is the head's or null. Whole blocks must call this.
  __device__ __forceinline__ LaneSight(const runtime::Attention& problem, int64_t head,
                                       const Bias* headBias, const Positions& own)
      : p_(problem), bias_(headBias) {
    const Sight sight = sightOf(problem, head, headBias);
    const auto seenBy = [&](const Positions& rows) {
      const Positions seen = kOwn == Side::Queries ? sight.keysOf(rows) : sight.queriesOf(rows);
      return seen.isEmpty() ? Positions{0, 0} : seen;
    };
    const Positions ofBlock = seenBy(own);
    begin_ = static_cast<int>(ofBlock.begin);
    end_ = static_cast<int>(ofBlock.end);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t position = minimum(own.begin + ownRow(half), own.end - 1);
      const Positions seen = seenBy({position, position + 1});
      positions_[half] = static_cast<int>(position);
      begins_[half] = static_cast<int>(seen.begin);
      ends_[half] = static_cast<int>(seen.end);
    }
  }

  // Of a half. Rows past the block's last repeat it.
  __device__ __forceinline__ int position(int half) const { return positions_[half]; }

  // Goes through all that the block sees, and loads each tile during the work on the one before.
  // Both functions take a slice's slot and its first position; `load` also takes where the walk
  // ends. A warp skips the work on a slice that it sees nothing of.
  template <class Passing, class Load, class Work>
  __device__ __forceinline__ void walk(const Load& load, const Work& work) const {
    constexpr int kRows = Passing::kRows;
    const auto forEachSlice = [&](int buffer, int tile, const auto& visit) {
#pragma unroll 1
      for (int slice = 0; slice < Passing::kSlices && tile + slice * kRows < end_; ++slice) {
        visit(buffer * Passing::kSlices + slice, tile + slice * kRows);
      }
    };
    const auto startLoading = [&](int slot, int first) { load(slot, first, end_); };
    forEachSlice(0, begin_, startLoading);
#pragma unroll 1
    for (int tile = begin_, buffer = 0; tile < end_; tile += Passing::kTileRows, buffer ^= 1) {
      awaitCopies();
      blockBarrier();
      forEachSlice(buffer ^ 1, tile + Passing::kTileRows, startLoading);
      forEachSlice(buffer, tile, [&](int slot, int first) {
        const auto meets = [&](int half) {
          return begins_[half] < first + kRows && ends_[half] > first;
        };
        if (isTrueInAnyLane(meets(0) || meets(1))) work(slot, first);
      });
    }
    // The next walk fills the buffers again.
    blockBarrier();
  }

  // Turns dot products with the slice at `first` into scores, as scoreOf does.
  template <int kRows>
  __device__ __forceinline__ void score(WarpSums<kRows>& dots, int first) const {
    using Tile = WarpSums<kRows>;
    Tile::forEach([&](int at, int, int) { dots[at] *= p_.scale; });
    if (p_.softCap != 0) {
      Tile::forEach([&](int at, int, int) { dots[at] = softCapped(dots[at], p_.softCap); });
    }
    if (bias_) {
      Tile::forEach([&](int at, int half, int column) {
        const int own = positions_[half], other = minimum(first + column, end_ - 1);
        const int i = kOwn == Side::Queries ? own : other, j = kOwn == Side::Queries ? other : own;
        dots[at] += static_cast<float>(bias_[i * p_.bias.position + j]);
      });
    }
    if (first >= maximum(begins_[0], begins_[1]) && first + kRows <= minimum(ends_[0], ends_[1])) {
      return;
    }
    Tile::forEach([&](int at, int half, int column) {
      if (first + column < begins_[half] || first + column >= ends_[half]) dots[at] = -INFINITY;
    });
  }

 private:
  const runtime::Attention& p_;
  const Bias* bias_;
  int begin_, end_;  // Of all that the block sees.
  int positions_[2], begins_[2], ends_[2];
};

// Whether the kernels on these tiles should take the problem, and can. They are for what cuDNN
// cannot do. Padding alone is left to cuDNN.
template <int kKeyWidth, int kValueWidth>
bool suitsWarpTiles(const runtime::Attention& p, const void* query, const void* key,
                    const void* value, const void* out) {
  constexpr int64_t kLongest = int64_t{1} << 30;
  return (p.keyDocuments.values || p.seeds.values) && p.keyWidth == kKeyWidth &&
         p.valueWidth == kValueWidth && p.queries <= kLongest && p.keys <= kLongest &&
         hasAlignedRows(query, p.query) && hasAlignedRows(key, p.key) &&
         hasAlignedRows(value, p.value) && hasAlignedRows(out, p.out);
}

// For a side with this many heads and positions.
inline int64_t blocksOfRows(int64_t heads, int64_t positions) {
  return heads * ((positions + kBlockRows - 1) / kBlockRows);
}

}  // namespace partita::kernels
