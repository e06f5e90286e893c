// Fills the caches, and shares the queries among the threads.

#include <cstring>
#include <vector>

#include "runtime/devices/cpu/strips/strip_kernels.h"
#include "runtime/devices/cpu/threads.h"
#include "runtime/kernels/paged_attention_cpu.h"

namespace partita::kernels {
namespace {

using runtime::kMostPagedRows;

static_assert(kPageTokens == runtime::kStripRows);

// Its offsets count rows of the caches and of the result.
template <class T>
using Head = PagedHead<T, 1>;

struct Item {
  int64_t sequence, head;
  int firstRow, rows;
};

template <class T>
void storeKeys(const PagedAttention<T>& problem, int64_t width) {
  const int64_t heads = problem.heads, cost = width * problem.extents.tokens;
  inParallel(heads, cost, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin * problem.extents.sequences; item < end * problem.extents.sequences;
         ++item) {
      const BatchSequence sequence = problem.sequence(item % problem.extents.sequences);
      const Head<T> head{problem, sequence, item / problem.extents.sequences};
      for (int position = sequence.seen; position < sequence.seen + sequence.length; ++position) {
        const int64_t offset = head.cacheOffset(position) * width, bytes = width * sizeof(T);
        std::memcpy(problem.keyCache + offset, head.fresh(problem.key, position), bytes);
        std::memcpy(problem.valueCache + offset, head.fresh(problem.value, position), bytes);
      }
    }
  });
}

// The rows of an item share the reading of the pages. They are fewer only if threads would idle.
template <class T>
std::vector<Item> itemsOf(const PagedAttention<T>& problem, int threads) {
  int64_t allRows = 0;
  for (int64_t index = 0; index < problem.extents.sequences; ++index)
    allRows += problem.sequence(index).length * problem.heads * problem.groups;
  constexpr int64_t kFewestRows = runtime::kMostTileRows / 2;
  const auto most = static_cast<int>(
      std::clamp(roundUp(ceilDiv(allRows, threads), kFewestRows), kFewestRows, kMostPagedRows));
  std::vector<Item> items;
  for (int64_t index = 0; index < problem.extents.sequences; ++index) {
    const int rows = Head<T>{problem, problem.sequence(index)}.rows();
    // Later rows see more keys, so they go first.
    for (int first = (rows - 1) / most * most; rows > 0 && first >= 0; first -= most) {
      for (int64_t head = 0; head < problem.heads; ++head)
        items.push_back({index, head, first, std::min(most, rows - first)});
    }
  }
  return items;
}

template <class T>
void attendItem(const PagedAttention<T>& problem, DType type, int64_t width, const Item& item) {
  const Head<T> head{problem, problem.sequence(item.sequence), item.head};
  runtime::PagedRow rows[kMostPagedRows];
  for (int at = 0; at < item.rows; ++at) {
    const int row = item.firstRow + at, position = head.positionOf(row);
    rows[at] = {head.query(row),
                problem.out + (head.out(row) - problem.out) * width,
                {problem.firstVisible(position), position + 1},
                head.sink(row)};
  }
  const int64_t page = kPageTokens * width;
  runtime::stripKernels().front().attend(
      {.type = type,
       .width = width,
       .scale = problem.scale,
       .softCap = problem.softCap,
       .keys = reinterpret_cast<const std::byte*>(problem.keyCache + item.head * page),
       .values = reinterpret_cast<const std::byte*>(problem.valueCache + item.head * page),
       .pages = problem.pages + head.sequence.firstPage,
       .pageStride = problem.heads * page * byteWidth(type),
       .rows = rows,
       .count = item.rows});
}

template <class T>
void attendAll(const PagedAttention<T>& problem, DType type, int64_t width) {
  storeKeys(problem, width);
  // With few queries, the time goes into reading the pages.
  constexpr int64_t kFewestCountedRows = 16;
  double multiplies = 0;
  for (int64_t index = 0; index < problem.extents.sequences; ++index) {
    const BatchSequence sequence = problem.sequence(index);
    const int64_t rows = std::max(sequence.length * problem.groups, kFewestCountedRows);
    const int64_t keys = std::min(sequence.seen + sequence.length, problem.window);
    multiplies += static_cast<double>(2 * width * problem.heads * rows * keys);
  }
  const int threads = runtime::threadsFor(multiplies);
  const std::vector<Item> items = itemsOf(problem, threads);
  runtime::shareOut(threads, std::ssize(items),
                    [&](int64_t at, float*) { attendItem(problem, type, width, items[at]); });
}

}  // namespace

void attendPagedOnCpu(const PagedAttention<float>& problem, int64_t width) {
  attendAll(problem, DType::F32, width);
}

void attendPagedOnCpu(const PagedAttention<BFloat16>& problem, int64_t width) {
  attendAll(problem, DType::BF16, width);
}

void attendPagedOnCpu(const PagedAttention<Float16>& problem, int64_t width) {
  attendAll(problem, DType::F16, width);
}

}  // namespace partita::kernels
