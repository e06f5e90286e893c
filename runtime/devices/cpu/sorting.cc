#include "runtime/kernels/sorting.h"

#include <bit>
#include <numeric>

#include "runtime/devices/cpu/blas.h"
#include "runtime/kernels/cpu_threads.h"

namespace partita::kernels {
namespace {

template <class IsBefore>
void sortFirst(uint64_t* entries, const Sorting& p, IsBefore isBefore) {
  std::nth_element(entries, entries + p.count, entries + p.width, isBefore);
  std::sort(entries, entries + p.count, isBefore);
}

// An entry's low half is its place. Its high half is its key, if that fits.
template <class T>
void sortRow(const Sorting& p, const T* in, int64_t* out, uint64_t* entries) {
  const auto keyAt = [&](uint64_t place) { return sortKey(in[place], p.isAscending); };
  std::iota(entries, entries + p.width, 0);
  if constexpr (sizeof(T) == sizeof(uint64_t)) {
    sortFirst(entries, p, [&](uint64_t a, uint64_t b) {
      return std::pair(keyAt(a), a) < std::pair(keyAt(b), b);
    });
  } else {
    for (int64_t place = 0; place < p.width; ++place)
      entries[place] |= uint64_t{keyAt(place)} << 32;
    sortFirst(entries, p, std::less{});
  }
  for (int64_t rank = 0; rank < p.count; ++rank) out[rank] = static_cast<uint32_t>(entries[rank]);
}

}  // namespace

void sortOnCpu(const Sorting& problem, const void* in, int64_t* out, int32_t* scratch) {
  const auto sortAs = [&]<class T>(T) {
    constexpr int64_t kCostOfComparing = 8;
    const int64_t width = problem.width;
    const int64_t cost = kCostOfComparing * width * std::bit_width<uint64_t>(problem.count);
    inParallel(problem.rows, cost, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        sortRow(problem, static_cast<const T*>(in) + row * width, out + row * problem.count,
                reinterpret_cast<uint64_t*>(scratch) + begin * width);
      }
    });
  };
  if (problem.type == DType::I32) return sortAs(int32_t{});
  if (problem.type == DType::I64) return sortAs(int64_t{});
  runtime::visitFloatType(problem.type, sortAs);
}

}  // namespace partita::kernels
