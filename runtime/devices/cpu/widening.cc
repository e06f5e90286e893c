#include <tuple>
#include <vector>

#include "base/tensors/convert.h"
#include "runtime/devices/cpu/cpu_device.h"

namespace partita::runtime {

void CpuDevice::widen(const Widening& problem, const void* in, const int64_t* picks, void* out) {
  std::vector<float> values(problem.columns);
  for (int64_t at = 0; at < problem.rows; ++at) {
    const int64_t pick = picks == nullptr ? at : picks[at];
    const uint8_t* row =
        static_cast<const uint8_t*>(in) + (pick < 0 ? 0 : pick) * problem.narrow.rowBytes();
    for (int64_t column = 0; column < problem.columns; ++column)
      values[column] = pick < 0 ? 0 : problem.narrow.valueAt(row, problem.firstColumn + column);
    std::ignore = convertElements(
        DType::F32, reinterpret_cast<const std::byte*>(values.data()), problem.type,
        static_cast<std::byte*>(out) + at * problem.columns * byteWidth(problem.type),
        problem.columns);
  }
}

}  // namespace partita::runtime
