#pragma once

// Attention's products on the tensor cores. A block owns 64 rows of one side (queries or keys), and
// each warp keeps 16 of them in its registers. The other side passes through shared memory. A lane
// has parts of two of its warp's rows, which are called its halves.

#include "runtime/kernels/attention_tiles.cuh"
#include "runtime/kernels/tensor_cores.cuh"

namespace partita::kernels {

constexpr int kBlockRows = kAttentionWarps * 16;

// How many of the other side's rows pass at once. Shared memory holds twice as many, of both
// widths.
template <int kWidths>
constexpr int kPassingRows = kWidths <= 128   ? 64
                             : kWidths <= 320 ? 32
                                              : 16;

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

// A warp's own rows, as the left side of multiplyAdd.
template <class T, int kWidth>
struct WarpRows {
  uint32_t words[kWidth / 16][4];

  __device__ __forceinline__ explicit WarpRows(const HeadRows<T>& from) {
#pragma unroll
    for (int part = 0; part < kWidth / 16; ++part) {
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        const T* pair = rowOrLast(from, ownRow(at % 2)) + part * 16 + at / 2 * 8 + ownColumn();
        words[part][at] = loadVector<1>(reinterpret_cast<const uint32_t*>(pair))[0];
      }
    }
  }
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
  template <class T, int kWidth>
  __device__ __forceinline__ void addDots(const WarpRows<T, kWidth>& own,
                                          const StagedRows<T, kColumns, kWidth>& other) {
    const int row = laneIndex() / 16 * 8 + laneIndex() % 8, column = laneIndex() / 8 % 2 * 8;
#pragma unroll
    for (int part = 0; part < kWidth / 16; ++part) {
#pragma unroll
      for (int first = 0; first < kColumns; first += 16) {
        uint32_t right[4];
        loadMatrices<false>(right, &other.rows[first + row][part * 16 + column]);
        multiplyAdd<T>(values[first / 8], own.words[part], right[0], right[1]);
        multiplyAdd<T>(values[first / 8 + 1], own.words[part], right[2], right[3]);
      }
    }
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
    ofBlock_ = seenBy(own);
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

  // Goes through all that the block sees, kRows at a time, and loads each tile during the work on
  // the one before. Both functions take which of two buffers, and the tile's first position; `load`
  // also takes where the walk ends. A warp skips the work on a tile that it sees nothing of.
  template <int kRows, class Load, class Work>
  __device__ __forceinline__ void walk(const Load& load, const Work& work) const {
    const int begin = static_cast<int>(ofBlock_.begin), end = static_cast<int>(ofBlock_.end);
    if (begin < end) load(0, begin, end);
#pragma unroll 1
    for (int first = begin, buffer = 0; first < end; first += kRows, buffer ^= 1) {
      awaitCopies();
      blockBarrier();
      if (first + kRows < end) load(buffer ^ 1, first + kRows, end);
      const auto meets = [&](int half) {
        return begins_[half] < first + kRows && ends_[half] > first;
      };
      if (isTrueInAnyLane(meets(0) || meets(1))) work(buffer, first);
    }
    // The next walk fills the buffers again.
    blockBarrier();
  }

  // Turns dot products with the tile at `first` into scores, as scoreOf does.
  template <int kRows>
  __device__ __forceinline__ void score(WarpSums<kRows>& dots, int first) const {
    using Tile = WarpSums<kRows>;
    Tile::forEach([&](int at, int, int) { dots[at] *= p_.scale; });
    if (p_.softCap != 0) {
      Tile::forEach([&](int at, int, int) { dots[at] = softCapped(dots[at], p_.softCap); });
    }
    if (bias_) {
      const int last = static_cast<int>(ofBlock_.end) - 1;
      Tile::forEach([&](int at, int half, int column) {
        const int own = positions_[half], other = minimum(first + column, last);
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
  Positions ofBlock_;
  int positions_[2], begins_[2], ends_[2];
};

// Whether the kernels on these tiles should take the problem, and can. They are for what cuDNN
// cannot do, and for padding, which it would work through.
template <int kKeyWidth, int kValueWidth>
bool suitsWarpTiles(const runtime::Attention& p, const void* query, const void* key,
                    const void* value, const void* bias, const void* out) {
  constexpr int64_t kLongest = int64_t{1} << 30;
  return (p.keyDocuments.values || p.seeds.values || mayPad(p, bias)) && p.keyWidth == kKeyWidth &&
         p.valueWidth == kValueWidth && p.queries <= kLongest && p.keys <= kLongest &&
         hasAlignedRows(query, p.query) && hasAlignedRows(key, p.key) &&
         hasAlignedRows(value, p.value) && hasAlignedRows(out, p.out);
}

// For a side with this many heads and positions.
inline int64_t blocksOfRows(int64_t heads, int64_t positions) {
  return heads * ((positions + kBlockRows - 1) / kBlockRows);
}

}  // namespace partita::kernels
