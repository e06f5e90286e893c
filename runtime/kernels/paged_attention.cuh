#pragma once

// Paged attention's kernels. Their grids follow a step's extents alone, so that a graph can be
// replayed on any batch; a block finds its sequence, and leaves at once if it has none.

#include "runtime/kernels/makers.cuh"
#include "runtime/kernels/paged_tiles.cuh"
#include "runtime/kernels/reduce.cuh"

namespace partita::kernels {

// A row's result over some of its keys.
template <int kWidth>
struct PartialRow {
  float sums[kWidth], largest, total;
};

struct MergedColumn {
  float sum = 0, largest = kNoScore, total = 0;
};

template <int kWidth>
__device__ __forceinline__ MergedColumn mergeColumn(const PartialRow<kWidth>* parts, int count,
                                                    int stride, int column) {
  MergedColumn merged;
#pragma unroll 8
  for (int at = 0; at < count; ++at) {
    const PartialRow<kWidth>& part = parts[at * stride];
    const float largest = fmaxf(merged.largest, part.largest);
    const float decay = exp2f(merged.largest - largest), weight = exp2f(part.largest - largest);
    merged = {merged.sum * decay + part.sums[column] * weight, largest,
              merged.total * decay + part.total * weight};
  }
  return merged;
}

// The last real sequence whose first place, by `firstOf(sequence, index)`, is at most `place`.
template <class T, class FirstOf>
__device__ __forceinline__ int findSequence(const PagedAttention<T>& problem, int64_t place,
                                            const FirstOf& firstOf) {
  int low = 0, high = static_cast<int>(problem.extents.sequences);
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    const BatchSequence sequence = problem.sequence(middle);
    (sequence.length > 0 && firstOf(sequence, middle) <= place ? low : high) = middle;
  }
  return low;
}

// Prompts: each team has rows of its own. A sequence's blocks are numbered from where its first
// row falls plus its index, which leaves each enough of them without a table.
template <class T, int kWidth, int kTiles, bool kIsCapped>
__global__ void __launch_bounds__(PagedTeams<kWidth>::kThreads)
    prefillKernel(const PagedAttention<T> problem) {
  using Teams = PagedTeams<kWidth>;
  constexpr int kTeamRows = kTiles * kTileRows, kBlockRows = Teams::kCount * kTeamRows;
  // The last rows see the most keys, so they start first.
  const unsigned block = gridDim.x - 1 - blockIdx.x, heads = problem.heads;
  const auto firstBlockOf = [&](const BatchSequence& sequence, int index) {
    return sequence.start * problem.groups / kBlockRows + index;
  };
  const int index = findSequence(problem, block / heads, firstBlockOf);
  const PagedHead<T, kWidth> head{problem, problem.sequence(index), block % heads};
  const auto firstRow =
      static_cast<int>((block / heads - firstBlockOf(head.sequence, index)) * kBlockRows +
                       Teams::team() * kTeamRows);
  if (head.sequence.length < 2 || firstRow >= head.rows()) return;

  // The team that has a token's first row caches it.
  const auto firstTokenFrom = [&](int row) { return head.positionOf(row + head.groups() - 1); };
  if (Teams::member() == 0) {
    cachePositions(head, firstTokenFrom(firstRow),
                   firstTokenFrom(minimum(firstRow + kTeamRows, head.rows())));
  }
  PagedTiles<T, kWidth, kTiles, 1, kIsCapped> tiles(head, firstRow);
  for (int page = tiles.firstPage(); page < tiles.endPage(); ++page) tiles.absorb(page);
  tiles.finish([&](int row, int column, const float* sums, float largest, float total) {
    Vector<T, kPagedVector> out;
    const float inverse = 1 / totalWithSink(head, firstRow + row, largest, total);
#pragma unroll
    for (int at = 0; at < kPagedVector; ++at) out[at] = T(sums[at] * inverse);
    storeVector(head.out(firstRow + row) + column, out);
  });
}

// The part of a decoding step that a block has, before the keys are split: up to kDecodeRows groups
// of one head of a sequence that has one token.
template <class T, int kWidth>
struct DecodeTask {
  // A warp has this many pages on their way at once, which is 8 KiB of the widest.
  static constexpr int kPages = kWidth <= 64 ? 2 : 1,
                       kBlockPages = kPages * PagedTeams<kWidth>::kCount;

  static PARTITA_INLINE unsigned tilesOf(const PagedAttention<T>& problem) {
    return (problem.groups + kDecodeRows - 1) / kDecodeRows;
  }

  __device__ __forceinline__ DecodeTask(const PagedAttention<T>& problem, unsigned task, int splits)
      : head{problem, problem.sequence(task / tilesOf(problem) / unsigned(problem.heads)),
             task / tilesOf(problem) % unsigned(problem.heads)},
        firstRow(static_cast<int>(task % tilesOf(problem)) * kDecodeRows),
        rows(minimum(head.groups() - firstRow, int{kDecodeRows})) {
    const int seen = head.sequence.seen;
    const int pages = seen / head.kPage + 1 - problem.firstVisible(seen) / head.kPage;
    splitPages = (pages + splits * kBlockPages - 1) / (splits * kBlockPages) * kBlockPages;
    usedSplits = head.sequence.length == 1 ? (pages + splitPages - 1) / splitPages : 0;
  }

  __device__ __forceinline__ void store(int row, int column, const MergedColumn& merged) const {
    head.out(firstRow + row)[column] =
        T(merged.sum / totalWithSink(head, firstRow + row, merged.largest, merged.total));
  }

  // Brings the first pages that this warp has of the split into the L2 cache.
  __device__ __forceinline__ void prefetchPages(int split) const {
    constexpr int kAtOnce = 64 / sizeof(T);
    const PagedAttention<T>& problem = head.problem;
    const int first = problem.firstVisible(head.sequence.seen) / head.kPage + split * splitPages +
                      PagedTeams<kWidth>::team() * kPages;
#pragma unroll 1
    for (int page = first; page < minimum(first + kPages, head.sequence.seen / head.kPage + 1);
         ++page) {
      const int64_t start = head.pageOffset(page);
#pragma unroll 1
      for (int at = pagedLane() * kAtOnce; at < head.kPage * kWidth; at += kWarpSize * kAtOnce) {
        prefetch(problem.keyCache + start + at);
        prefetch(problem.valueCache + start + at);
      }
    }
  }

  // Several blocks may write the same elements, with the same values.
  template <class Maker>
  __device__ __forceinline__ void make(const Maker& maker, const TokenRows<T>& into, const T* first,
                                       int count) const {
    if constexpr (kMakes<Maker>) {
      const auto begin = static_cast<int>(first - into.first);
      maker(const_cast<T*>(into.first), begin, begin + count * kWidth);
    }
  }

  PagedHead<T, kWidth> head;
  int firstRow, rows;
  int splitPages = 0, usedSplits = 0;
};

// The most for which a thread keeps enough registers.
constexpr int decodeBlocksAtOnce(int width, bool isCapped) {
  return width > 256 ? 2 : (width <= 64 ? 4 : 3) - (isCapped ? 1 : 0);
}

// A block's teams share its split of the pages. With one split in use, it writes the result itself.
template <class T, int kWidth, bool kIsCapped, class QueryMaker, class KeyMaker>
__global__ void __launch_bounds__(PagedTeams<kWidth>::kThreads,
                                  decodeBlocksAtOnce(kWidth, kIsCapped))
    decodeKernel(const PagedAttention<T> problem, int splits, PartialRow<kWidth>* parts,
                 const QueryMaker makeQuery, const KeyMaker makeKey) {
  using Task = DecodeTask<T, kWidth>;
  using Teams = PagedTeams<kWidth>;
  __shared__ PartialRow<kWidth> ofTeams[Teams::kCount][kDecodeRows];
  letNextKernelStart();
  if (!problem.hasInputTables) awaitEarlierKernels();
  const Task task(problem, blockIdx.x / splits, splits);
  const auto split = static_cast<int>(blockIdx.x % splits);
  if (split < task.usedSplits) task.prefetchPages(split);
  if (blockIdx.x == 0) {
    makeQuery.prepare();
    makeKey.prepare();
  }
  awaitEarlierKernels();
  if (split >= task.usedSplits) return;
  if constexpr (kMakes<QueryMaker> || kMakes<KeyMaker>) {
    static_assert(Teams::kThreads == kPagedMakerThreads);
    task.make(makeQuery, problem.query, task.head.query(task.firstRow), task.rows);
    if (split == task.usedSplits - 1) {
      task.make(makeKey, problem.key, task.head.fresh(problem.key, task.head.sequence.seen), 1);
    }
    blockBarrier();
  }

  PagedTiles<T, kWidth, 1, Task::kPages, kIsCapped> tiles(task.head, task.firstRow);
  const int begin = tiles.firstPage() + split * task.splitPages;
  const int end = minimum(begin + task.splitPages, tiles.endPage());
  for (int page = begin + Teams::team() * Task::kPages; page < end; page += Task::kBlockPages) {
    tiles.absorb(page);
  }
  if (split == task.usedSplits - 1 && task.firstRow == 0 && pagedWarp() == Teams::kWarps - 1) {
    cachePositions(task.head, task.head.sequence.seen, task.head.sequence.seen + 1);
  }
  tiles.finish([&](int row, int column, const float* sums, float largest, float total) {
    PartialRow<kWidth>& part = ofTeams[Teams::team()][row];
#pragma unroll
    for (int at = 0; at < kPagedVector; ++at) part.sums[column + at] = sums[at];
    if (column != 0) return;
    part.largest = largest;
    part.total = total;
  });
  blockBarrier();
  for (auto at = static_cast<int>(threadIdx.x); at < task.rows * kWidth; at += Teams::kThreads) {
    const int row = at / kWidth, column = at % kWidth;
    const MergedColumn merged = mergeColumn(&ofTeams[0][row], Teams::kCount, kDecodeRows, column);
    if (task.usedSplits == 1) {
      task.store(row, column, merged);
      continue;
    }
    PartialRow<kWidth>& part = parts[blockIdx.x * kDecodeRows + row];
    part.sums[column] = merged.sum;
    if (column != 0) continue;
    part.largest = merged.largest;
    part.total = merged.total;
  }
}

// A block for each of a task's rows, and a thread for each column.
template <class T, int kWidth>
__global__ void __launch_bounds__(kWidth)
    mergeSplitsKernel(const PagedAttention<T> problem, int splits, unsigned rowsInTask,
                      const PartialRow<kWidth>* parts) {
  letNextKernelStart();
  if (!problem.hasInputTables) awaitEarlierKernels();
  const unsigned number = blockIdx.x / rowsInTask;
  const DecodeTask<T, kWidth> task(problem, number, splits);
  const auto row = static_cast<int>(blockIdx.x % rowsInTask);
  awaitEarlierKernels();
  if (task.usedSplits < 2 || row >= task.rows) return;
  const MergedColumn merged = mergeColumn(parts + (number * splits * kDecodeRows + row),
                                          task.usedSplits, kDecodeRows, threadIdx.x);
  task.store(row, threadIdx.x, merged);
}

// For f32, and widths that the tensor cores do not take. A block has one row, and a lane one key
// at a time, in an order that nothing but the row's position decides.
template <class T, int kWidth, bool kIsCapped>
__global__ void __launch_bounds__(kPagedThreads) plainPagedKernel(const PagedAttention<T> problem) {
  constexpr int kColumns = (kWidth + kWarpSize - 1) / kWarpSize;
  __shared__ PartialRow<kWidth> ofWarps[kPagedWarps];
  const unsigned groups = problem.groups, heads = problem.heads;
  const auto token = static_cast<int>(blockIdx.x / groups / heads);
  const BatchSequence sequence = problem.sequence(
      findSequence(problem, token, [](const BatchSequence& some, int) { return some.start; }));
  if (token >= sequence.start + sequence.length) return;
  const PagedHead<T, kWidth> head{problem, sequence, blockIdx.x / groups % heads};
  const auto row = static_cast<int>((token - sequence.start) * groups + blockIdx.x % groups);
  const int position = head.positionOf(row);
  if (blockIdx.x % groups == 0 && pagedWarp() == 0) cachePositions(head, position, position + 1);

  const auto rowAt = [&](const TokenRows<T>& fresh, const T* cache, int key) {
    return PageRows<T, kWidth>(head, fresh, cache, key / head.kPage).at(key);
  };
  const T* query = head.query(row);
  float sums[kColumns] = {}, largest = kNoScore, total = 0;
  for (int first = problem.firstVisible(position) + pagedWarp() * kWarpSize; first <= position;
       first += kPagedThreads) {
    const T* key = rowAt(problem.key, problem.keyCache, minimum(first + pagedLane(), position));
    float score = 0;
#pragma unroll 16
    for (int at = 0; at < kWidth; ++at) score += float(query[at]) * float(key[at]);
    score = first + pagedLane() <= position ? pagedScore<kIsCapped>(problem, score) : -INFINITY;
    const float before = largest;
    largest = maximum(largest, rowReduce<kWarpSize>(score, Max{}));
    const float decay = exp2f(before - largest), weight = exp2f(score - largest);
    total = total * decay + rowReduce<kWarpSize>(weight, Sum{});
#pragma unroll
    for (float& sum : sums) sum *= decay;
#pragma unroll 4
    for (int lane = 0; lane < minimum(position + 1 - first, int{kWarpSize}); ++lane) {
      const T* value = rowAt(problem.value, problem.valueCache, first + lane);
      const float share = shuffle(weight, lane);
#pragma unroll
      for (int at = 0; at < kColumns; ++at) {
        sums[at] += share * float(value[minimum(at * kWarpSize + pagedLane(), kWidth - 1)]);
      }
    }
  }
  PartialRow<kWidth>& part = ofWarps[pagedWarp()];
#pragma unroll
  for (int at = 0; at < kColumns; ++at) {
    if (at * kWarpSize + pagedLane() < kWidth) part.sums[at * kWarpSize + pagedLane()] = sums[at];
  }
  if (pagedLane() == 0) {
    part.largest = largest;
    part.total = total;
  }
  blockBarrier();
  for (auto column = static_cast<int>(threadIdx.x); column < kWidth; column += kPagedThreads) {
    const MergedColumn merged = mergeColumn(ofWarps, kPagedWarps, 1, column);
    head.out(row)[column] = T(merged.sum / totalWithSink(head, row, merged.largest, merged.total));
  }
}

template <class T, int kWidth, bool kIsCapped, class QueryMaker, class KeyMaker>
void launchDecoding(const PagedAttention<T>& problem, float* scratch, void* stream,
                    const QueryMaker& makeQuery, const KeyMaker& makeKey) {
  constexpr int64_t kMostSplits = 32;
  using Task = DecodeTask<T, kWidth>;
  const int64_t tasks = problem.extents.sequences * problem.heads * Task::tilesOf(problem);
  const int64_t mostPages = pagesFor(minimum<int64_t>(problem.longest, problem.window));
  const int64_t wanted = minimum(kDecodeBlocks / tasks, mostPages / Task::kBlockPages);
  const int64_t splits = maximum<int64_t>(minimum(wanted, kMostSplits), 1);
  auto* parts = reinterpret_cast<PartialRow<kWidth>*>(scratch);
  launchGrid(decodeKernel<T, kWidth, kIsCapped, QueryMaker, KeyMaker>,
             {tasks * splits, PagedTeams<kWidth>::kThreads, Start::Beside}, stream, problem, splits,
             parts, makeQuery, makeKey);
  if (splits == 1) return;
  const auto rows = minimum<int64_t>(problem.groups, kDecodeRows);
  launchGrid(mergeSplitsKernel<T, kWidth>, {tasks * rows, kWidth, Start::Beside}, stream, problem,
             splits, rows, parts);
}

// `scratch` holds pagedScratchFloats(kWidth). kIsCapped says whether the problem has a soft cap.
template <class T, int kWidth, bool kIsCapped = false>
void attendPaged(const PagedAttention<T>& problem, float* scratch, void* stream) {
  // The partial rows of a wider head would not fit in shared memory.
  constexpr int kWidestForTiles = 576;
  const auto [tokens, sequences, hasPrompts] = problem.extents;
  if (problem.heads * problem.groups == 0) return;
  if constexpr (!kHasTensorCores || sizeof(T) != 2 || kWidth % kPagedVector != 0 ||
                kWidth > kWidestForTiles) {
    launch(plainPagedKernel<T, kWidth, kIsCapped>, tokens * problem.heads * problem.groups,
           kPagedThreads, stream, problem);
  } else {
    using Teams = PagedTeams<kWidth>;
    constexpr int kTiles = Teams::kColumns <= 64 ? 2 : 1;
    constexpr int kBlockRows = Teams::kCount * kTiles * kTileRows;
    if (hasPrompts) {
      launch(prefillKernel<T, kWidth, kTiles, kIsCapped>,
             (tokens * problem.groups / kBlockRows + sequences) * problem.heads, Teams::kThreads,
             stream, problem);
    }
    launchDecoding<T, kWidth, kIsCapped>(problem, scratch, stream, Stored{}, Stored{});
  }
}

// Likewise, but the queries or the keys are yet to be made: by their makers if the step only
// decodes, or else by `launchMakers`.
template <class T, int kWidth, bool kIsCapped = false, class QueryMaker, class KeyMaker,
          class Launch>
void attendPaged(const PagedAttention<T>& problem, float* scratch, void* stream,
                 const QueryMaker& makeQuery, const KeyMaker& makeKey, const Launch& launchMakers) {
  if constexpr (kHasTensorCores) {
    if (!problem.extents.hasPrompts && problem.heads * problem.groups != 0) {
      return launchDecoding<T, kWidth, kIsCapped>(problem, scratch, stream, makeQuery, makeKey);
    }
  }
  launchMakers();
  attendPaged<T, kWidth, kIsCapped>(problem, scratch, stream);
}

}  // namespace partita::kernels
