// Choosing experts, and moving rows to and from them.

#include <numeric>

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/cpu_experts.h"
#include "runtime/kernels/expert_rules.h"

namespace partita::runtime {
namespace {

using Table = kernels::RoutingTable<const int32_t>;

constexpr auto kVisitFloat = [](DType type, const auto& visit) { visitFloatType(type, visit); };

template <class From, class To>
void convert(const From* from, int64_t count, To* to) {
  if constexpr (std::is_same_v<From, To>) {
    std::copy_n(from, count, to);
  } else {
    for (int64_t at = 0; at < count; ++at) to[at] = To(static_cast<float>(from[at]));
  }
}

// Adds up the rows that `rowAt` gives for 0 to `count`, but for -1.
template <class Row, class Array, class RowAt>
void sumRows(const Row* rows, int64_t width, int64_t count, const RowAt& rowAt, Array* out) {
  constexpr int64_t kColumns = 1024;
  float sums[kColumns];
  for (int64_t first = 0; first < width; first += kColumns) {
    const int64_t columns = std::min(kColumns, width - first);
    std::fill_n(sums, columns, 0.0F);
    for (int64_t term = 0; term < count; ++term) {
      const int64_t row = rowAt(term);
      if (row < 0) continue;
      const Row* from = rows + row * width + first;
      for (int64_t at = 0; at < columns; ++at) sums[at] += static_cast<float>(from[at]);
    }
    convert(sums, columns, out + first);
  }
}

template <class Row, class Array>
void combineRows(const RowMove& move, const Table& table, const Row* rows, Array* array) {
  const int64_t width = move.width;
  if (move.expertStride == 0) {
    for (int64_t token = 0; token < table.tokens; ++token) {
      const auto rowAt = [&](int64_t slot) { return table.rowOfSlot[token * table.slots + slot]; };
      sumRows(rows, width, table.slots, rowAt, array + token * move.tokenStride);
    }
  } else if (move.tokenStride == 0) {
    for (int64_t expert = 0; expert < table.experts; ++expert) {
      const int64_t first = table.firstRows[expert], count = table.firstRows[expert + 1] - first;
      const auto rowAt = [&](int64_t term) { return first + term; };
      sumRows(rows, width, count, rowAt, array + expert * move.expertStride);
    }
  } else {
    std::fill_n(array, table.experts * table.tokens * width, Array(0.0F));
    for (int64_t row = 0; row < *table.count; ++row) {
      convert(rows + row * width, width, array + kernels::placeOfRow(move, table, row));
    }
  }
}

}  // namespace

void CpuExperts::topK(const TopK& problem, const void* in, int64_t* out) {
  if (problem.count == 0) return;
  visitFloatType(problem.type, [&]<class T>(T) {
    for (int64_t row = 0; row < problem.rows; ++row) {
      const T* scores = static_cast<const T*>(in) + row * problem.width;
      // The best keys so far, in descending order.
      int64_t* best = out + row * problem.count;
      std::fill_n(best, problem.count, kernels::kBelowEveryScore);
      for (int64_t index = 0; index < problem.width; ++index) {
        const int64_t key = kernels::scoreKey(static_cast<float>(scores[index]), index);
        int64_t place = problem.count - 1;
        if (key < best[place]) continue;
        for (; place > 0 && best[place - 1] < key; --place) best[place] = best[place - 1];
        best[place] = key;
      }
      for (int64_t at = 0; at < problem.count; ++at) best[at] = kernels::indexOfScore(best[at]);
    }
  });
}

void CpuExperts::route(const Routing& routing, const int64_t* choices, int32_t* entries) {
  const auto table = kernels::partsOf(routing, entries);
  const auto [tokens, slots, experts] = routing;
  std::fill_n(table.firstRows, experts + 1, 0);
  for (int64_t at = 0; at < tokens * slots; ++at) {
    const int32_t expert = kernels::expertOfSlot(choices + at - at % slots, at % slots, experts);
    table.rowOfSlot[at] = expert;
    if (expert >= 0) ++table.firstRows[expert + 1];
  }
  std::partial_sum(table.firstRows, table.firstRows + experts + 1, table.firstRows);
  *table.count = table.firstRows[experts];
  int32_t* nextRows = table.scratch;
  std::copy_n(table.firstRows, experts, nextRows);
  for (int64_t at = 0; at < tokens * slots; ++at) {
    const int32_t expert = table.rowOfSlot[at];
    if (expert < 0) continue;
    const int32_t row = nextRows[expert]++;
    table.rowOfSlot[at] = row;
    table.tokenOfRow[row] = static_cast<int32_t>(at / slots);
    table.expertOfRow[row] = expert;
  }
}

void CpuExperts::dispatch(const RowMove& move, const int32_t* entries, const void* array,
                          void* rows) {
  const Table table = kernels::partsOf(move.routing, entries);
  kernels::visitMoveTypes(move, kVisitFloat, [&]<class Row, class Array>(Row, Array) {
    for (int64_t row = 0; row < *table.count; ++row) {
      convert(static_cast<const Array*>(array) + kernels::placeOfRow(move, table, row), move.width,
              static_cast<Row*>(rows) + row * move.width);
    }
  });
}

void CpuExperts::combine(const RowMove& move, const int32_t* table, const void* rows, void* array) {
  kernels::visitMoveTypes(move, kVisitFloat, [&]<class Row, class Array>(Row, Array) {
    combineRows(move, kernels::partsOf(move.routing, table), static_cast<const Row*>(rows),
                static_cast<Array*>(array));
  });
}

}  // namespace partita::runtime
