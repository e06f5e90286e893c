#pragma once

// A warp's tiles of 16 query rows, which take in pages of keys and values on the tensor cores.
//
// A sum may run over a head's width in any order, and a result's columns may be numbered in any. So
// each lane loads 16 neighbouring bytes of a row and takes them as its share of several products:
// pages go from memory straight to registers, with no shared memory and no barrier. Only a head
// that is too wide for one warp's registers needs those, to add up its warps' parts of the scores.

#include "runtime/kernels/paged_problem.h"
#include "runtime/kernels/tensor_cores.cuh"

namespace partita::kernels {

constexpr int kPagedWarps = 4, kPagedThreads = kPagedWarps * kWarpSize;
constexpr int kTileRows = 16;
// Scores are kept as powers of 2.
constexpr float kLog2OfE = 1.4426950408889634F;
// The largest score before any key. It is finite, so that a row with no visible key makes no NaN.
constexpr float kNoScore = -1e30F;

__device__ __forceinline__ int pagedLane() { return static_cast<int>(threadIdx.x) % kWarpSize; }
__device__ __forceinline__ int pagedWarp() { return static_cast<int>(threadIdx.x) / kWarpSize; }

// How a block's warps form teams, each of which has its own rows or its own keys.
template <int kWidth>
struct PagedTeams {
  static constexpr int kColumns = kWidth <= 128 ? kWidth : 64;  // Of one warp.
  static constexpr int kMembers = (kWidth + kColumns - 1) / kColumns;
  static constexpr int kCount = kMembers == 1 ? kPagedWarps : 1;
  static constexpr int kWarps = kCount * kMembers, kThreads = kWarps * kWarpSize;

  static __device__ __forceinline__ int team() { return kMembers == 1 ? pagedWarp() : 0; }
  static __device__ __forceinline__ int member() { return kMembers == 1 ? 0 : pagedWarp(); }
};

// From a query's product with a key. A branch here would make the decoding kernels spill.
template <bool kIsCapped, class T>
__device__ __forceinline__ float pagedScore(const PagedAttention<T>& problem, float dot) {
  if (!kIsCapped) return dot * (problem.scale * kLog2OfE);
  return softCapped(dot * problem.scale, problem.softCap) * kLog2OfE;
}

// What a row's sums are divided by, once they have all its keys.
template <class T, int kWidth>
__device__ __forceinline__ float totalWithSink(const PagedHead<T, kWidth>& head, int row,
                                               float largest, float total) {
  return total + exp2f(head.sink(row) * kLog2OfE - largest);
}

// A page's keys or values. Those that the step brings are read where they lie, so that the same
// launch may cache them.
template <class T, int kWidth>
class PageRows {
 public:
  __device__ __forceinline__ PageRows(const PagedHead<T, kWidth>& head, const TokenRows<T>& fresh,
                                      const T* cache, int page)
      : firstCached_(page * head.kPage),
        firstFresh_(maximum(firstCached_, head.sequence.seen)),
        freshStride_(static_cast<int>(fresh.token)),
        cached_(cache + head.pageOffset(page)),
        fresh_(head.fresh(fresh, firstFresh_)) {}

  // It only selects, since a branch would keep a warp's loads apart.
  __device__ __forceinline__ const T* at(int position) const {
    const bool isFresh = position >= firstFresh_;
    const int row = position - (isFresh ? firstFresh_ : firstCached_);
    const int offset = row * (isFresh ? freshStride_ : kWidth);
    return (isFresh ? fresh_ : cached_) + offset;
  }

 private:
  int firstCached_, firstFresh_, freshStride_;
  const T *cached_, *fresh_;
};

// Caches positions [begin, end), by one warp.
template <class T, int kWidth>
__device__ __forceinline__ void cachePositions(const PagedHead<T, kWidth>& head, int begin,
                                               int end) {
  constexpr int kLanes = kWidth % kPagedVector == 0 ? kPagedVector : 1, kVectors = kWidth / kLanes;
  const PagedAttention<T>& problem = head.problem;
  for (int at = pagedLane(); at < (end - begin) * kVectors; at += kWarpSize) {
    const int position = begin + at / kVectors, column = at % kVectors * kLanes;
    const int64_t offset = head.cacheOffset(position) + column;
    const auto key = loadVector<kLanes>(head.fresh(problem.key, position) + column);
    const auto value = loadVector<kLanes>(head.fresh(problem.value, position) + column);
    storeVector(problem.keyCache + offset, key);
    storeVector(problem.valueCache + offset, value);
  }
}

// A lane has a share of rows lane / 4 and lane / 4 + 8 of each tile: its two halves.
template <class T, int kWidth, int kTiles, int kPages, bool kIsCapped>
class PagedTiles {
 public:
  using Head = PagedHead<T, kWidth>;
  using Teams = PagedTeams<kWidth>;

  // Rows past the head's last repeat it.
  __device__ __forceinline__ PagedTiles(const Head& head, int firstRow)
      : head_(head), firstRow_(firstRow) {
    const int lastRow = minimum(firstRow + kTiles * kTileRows, head.rows()) - 1;
    firstKey_ = head.problem.firstVisible(head.positionOf(firstRow));
    lastKey_ = head.positionOf(lastRow);
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int row = minimum(firstRow + rowOf(half), lastRow);
      positions_[half] = head.positionOf(row);
      largest_[half] = kNoScore;
      loadForScores(head.query(row), queries_[half]);
    }
  }

  __device__ __forceinline__ int firstPage() const { return firstKey_ / kPage; }
  __device__ __forceinline__ int endPage() const { return lastKey_ / kPage + 1; }

  // Takes in kPages pages from `page` on. All but the first may be past the end.
  __device__ __forceinline__ void absorb(int page) {
    Words keys[kPages * 2][kScoreChunks], values[kPages][4][kSumChunks];
#pragma unroll
    for (int each = 0; each < kPages; ++each) loadPage(page + each, &keys[each * 2], values[each]);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      float scores[kPages * 2][4] = {};
#pragma unroll
      for (int eight = 0; eight < kPages * 2; ++eight) addScores(tile, keys[eight], scores[eight]);
      if constexpr (Teams::kMembers > 1) addAcrossTeam(scores);
      weigh(tile, 0, page, scores);
      weigh(tile, 1, page, scores);
#pragma unroll
      for (int each = 0; each < kPages; ++each) addValues(tile, &scores[each * 2], values[each]);
    }
  }

  // Calls take(row, column, sums, largest, total) for each run of 8 columns that this lane has of
  // the head's rows, which count from `firstRow`.
  template <class Take>
  __device__ __forceinline__ void finish(const Take& take) const {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      float total = totals_[half];
      total += shuffleXor(total, 1);
      total += shuffleXor(total, 2);
#pragma unroll
      for (int run = 0; run < kSumChunks * 2; ++run) {
        float sums[kPagedVector];
#pragma unroll
        for (int at = 0; at < kPagedVector; ++at) {
          sums[at] = sums_[half / 2][run / 2][at][half % 2 * 2 + run % 2];
        }
        const int column =
            firstColumn() + run / 2 * 64 + (pagedLane() % 4 * 2 + run % 2) * kPagedVector;
        if (column < kWidth && firstRow_ + rowOf(half) < head_.rows()) {
          take(rowOf(half), column, sums, largest_[half], total);
        }
      }
    }
  }

 private:
  using Words = Vector<uint32_t, 4>;
  static constexpr int kPage = Head::kPage, kHalves = kTiles * 2;
  // Four lanes share a row of queries or keys, and eight a row of values.
  static constexpr int kScoreChunks = (Teams::kColumns + 31) / 32;
  static constexpr int kSumChunks = (Teams::kColumns + 63) / 64;

  static __device__ __forceinline__ int rowOf(int half) { return half * 8 + pagedLane() / 4; }
  static __device__ __forceinline__ int firstColumn() { return Teams::member() * Teams::kColumns; }

  template <int kChunks>
  static __device__ __forceinline__ void loadShare(const T* row, int lane, int lanes,
                                                   Words (&share)[kChunks]) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      constexpr int kFewestColumns = kWidth - (Teams::kMembers - 1) * Teams::kColumns;
      const int column = firstColumn() + (chunk * lanes + lane) * kPagedVector;
      const bool isInside = (chunk + 1) * lanes * kPagedVector <= kFewestColumns || column < kWidth;
      share[chunk] =
          isInside ? loadVector<4>(reinterpret_cast<const uint32_t*>(row + column)) : Words{};
    }
  }
  static __device__ __forceinline__ void loadForScores(const T* row, Words (&share)[kScoreChunks]) {
    loadShare(row, pagedLane() % 4, 4, share);
  }

  // A key that no row sees may hold anything, so the nearest that one does is read in its place.
  __device__ __forceinline__ void loadPage(int page, Words (*keys)[kScoreChunks],
                                           Words (&values)[4][kSumChunks]) const {
    const PagedAttention<T>& problem = head_.problem;
    const int held = minimum(page, endPage() - 1);
    const PageRows<T, kWidth> keyRows(head_, problem.key, problem.keyCache, held);
    const PageRows<T, kWidth> valueRows(head_, problem.value, problem.valueCache, held);
    const auto nearest = [&](int key) {
      return minimum(maximum(page * kPage + key, firstKey_), lastKey_);
    };
#pragma unroll
    for (int eight = 0; eight < 2; ++eight) {
      loadForScores(keyRows.at(nearest(rowOf(eight))), keys[eight]);
    }
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      loadShare(valueRows.at(nearest(keyOf(at))), pagedLane() / 4, 8, values[at]);
    }
  }

  // The keys whose scores a lane gets, and whose values it gives: two of every eight.
  static __device__ __forceinline__ int keyOf(int at) {
    return at / 2 * 8 + pagedLane() % 4 * 2 + at % 2;
  }

  __device__ __forceinline__ void addScores(int tile, const Words (&keys)[kScoreChunks],
                                            float (&scores)[4]) const {
#pragma unroll
    for (int step = 0; step < kScoreChunks * 2; ++step) {
      const int chunk = step / 2, word = step % 2 * 2;
      const Words &upper = queries_[tile * 2][chunk], &lower = queries_[tile * 2 + 1][chunk];
      const uint32_t queries[4] = {upper[word], lower[word], upper[word + 1], lower[word + 1]};
      multiplyAdd<T>(scores, queries, keys[chunk][word], keys[chunk][word + 1]);
    }
  }

  // Every member adds in the same order, and so gets the same weights.
  static __device__ __forceinline__ void addAcrossTeam(float (&scores)[kPages * 2][4]) {
    __shared__ Vector<float, 4> parts[Teams::kMembers][kPages * 2][kWarpSize];
    blockBarrier();
#pragma unroll
    for (int eight = 0; eight < kPages * 2; ++eight) {
      const float* own = scores[eight];
      parts[Teams::member()][eight][pagedLane()] = {{own[0], own[1], own[2], own[3]}};
    }
    blockBarrier();
#pragma unroll
    for (int eight = 0; eight < kPages * 2; ++eight) {
#pragma unroll
      for (int member = 0; member < Teams::kMembers; ++member) {
        const Vector<float, 4> part = parts[member][eight][pagedLane()];
#pragma unroll
        for (int at = 0; at < 4; ++at) {
          scores[eight][at] = member == 0 ? part[at] : scores[eight][at] + part[at];
        }
      }
    }
  }

  // Turns one half's scores into weights, and scales down what it has summed to match.
  __device__ __forceinline__ void weigh(int tile, int side, int page,
                                        float (&scores)[kPages * 2][4]) {
    const int half = tile * 2 + side;
    float largest = largest_[half];
#pragma unroll
    for (int at = 0; at < kPages * 4; ++at) {
      float& score = scores[at / 2][side * 2 + at % 2];
      // A later key is a huge distance.
      const auto distance = static_cast<unsigned>(positions_[half] - page * kPage - keyOf(at));
      score = distance < static_cast<unsigned>(head_.problem.window)
                  ? pagedScore<kIsCapped>(head_.problem, score)
                  : -INFINITY;
      largest = fmaxf(largest, score);
    }
    largest = fmaxf(largest, shuffleXor(largest, 1));
    largest = fmaxf(largest, shuffleXor(largest, 2));
    const float decay = exp2f(largest_[half] - largest);
    largest_[half] = largest;
    totals_[half] *= decay;
#pragma unroll
    for (int at = 0; at < kPages * 4; ++at) {
      float& score = scores[at / 2][side * 2 + at % 2];
      totals_[half] += score = exp2f(score - largest);
    }
#pragma unroll
    for (int at = 0; at < kSumChunks * 16; ++at) {
      sums_[tile][at / 16][at / 2 % 8][side * 2 + at % 2] *= decay;
    }
  }

  __device__ __forceinline__ void addValues(int tile, const float (*weights)[4],
                                            const Words (&values)[4][kSumChunks]) {
    uint32_t packed[4];
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      packed[at] = packPair<T>(weights[at / 2][at % 2 * 2], weights[at / 2][at % 2 * 2 + 1]);
    }
#pragma unroll
    for (int at = 0; at < kSumChunks * 8; ++at) {
      // One column of two neighbouring keys.
      const auto pairAt = [&](int key) {
        const uint32_t low = values[key][at / 8][at % 8 / 2];
        const uint32_t high = values[key + 1][at / 8][at % 8 / 2];
        return at % 2 == 0 ? (low & 0xffffU) | high << 16 : low >> 16 | (high & 0xffff0000U);
      };
      multiplyAdd<T>(sums_[tile][at / 8][at % 8], packed, pairAt(0), pairAt(2));
    }
  }

  const Head& head_;
  int firstRow_, firstKey_, lastKey_;
  Words queries_[kHalves][kScoreChunks];
  int positions_[kHalves];
  float largest_[kHalves];
  float totals_[kHalves] = {};  // Of this lane's keys.
  float sums_[kTiles][kSumChunks][kPagedVector][4] = {};
};

}  // namespace partita::kernels
