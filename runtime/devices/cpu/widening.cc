#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/cpu_device.h"
#include "runtime/devices/cpu/float_rows.h"
#include "runtime/devices/cpu/strips/thread_buffer.h"
#include "runtime/kernels/cpu_threads.h"

namespace partita::runtime {
namespace {

void widenRow(const Widening& problem, const uint8_t* row, float* out) {
  const NarrowRows narrow = problem.narrow;
  const int64_t end = problem.firstColumn + problem.columns;
  for (int64_t column = problem.firstColumn; column < end;) {
    const int64_t group = column / narrow.group,
                  groupEnd = std::min((group + 1) * narrow.group, end);
    const uint32_t scale = narrow.scaleBitsAt(row, group);
    for (; column < groupEnd; ++column) *out++ = narrow.valueOf(narrow.codeAt(row, column), scale);
  }
}

}  // namespace

void CpuDevice::widen(const Widening& problem, const void* in, const int64_t* picks, void* out) {
  constexpr int64_t kCostOfValue = 8;
  const bool isNarrow = problem.narrow.isNarrow();
  const int64_t columns = problem.columns;
  const int64_t rowBytes = isNarrow ? problem.narrow.rowBytes() : columns * byteWidth(problem.type);
  visitFloatType(problem.type, [&]<class T>(T) {
    kernels::inParallel(problem.rows, kCostOfValue * columns, [&](int64_t begin, int64_t end) {
      auto* row = threadArray<uint8_t>(ThreadBuffer::Strips, rowBytes);
      auto* values = threadArray<float>(ThreadBuffer::Totals, columns);
      for (int64_t at = begin; at < end; ++at) {
        T* result = static_cast<T*>(out) + at * columns;
        const int64_t pick = picks == nullptr ? at : picks[at];
        if (pick < 0) {
          std::fill_n(result, columns, T(0.0F));
          continue;
        }
        packed_.readRow(static_cast<const uint8_t*>(in) + pick * rowBytes, rowBytes,
                        isNarrow ? static_cast<void*>(row) : result);
        if (!isNarrow) continue;
        widenRow(problem, row, values);
        storeRow(values, columns, result);
      }
    });
  });
}

}  // namespace partita::runtime
