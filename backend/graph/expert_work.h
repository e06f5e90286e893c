#pragma once

// What the calls of an expert layer do on one rank, at the load that plans assume. The back end
// describes its statements by these, and the search prices them without building any.

#include <cmath>
#include <numeric>

#include "backend/graph/work.h"
#include "base/layout/dtype.h"
#include "base/program/routing.h"

namespace partita::backend {

// It reads the choices once to count them, and again to place them.
inline Work routeWork(const Routing& routing) {
  const double choices = static_cast<double>(routing.tokens) * static_cast<double>(routing.slots);
  return {.kind = Work::Kind::Kernel,
          .readBytes = 2 * choices * sizeof(int64_t),
          .writtenBytes = static_cast<double>(routing.tableSize()) * sizeof(int32_t)};
}

inline Work dispatchWork(double rows, int64_t width, DType arrayType, DType rowType) {
  const double elements = rows * static_cast<double>(width);
  return {.kind = Work::Kind::Kernel,
          .readBytes = elements * static_cast<double>(byteWidth(arrayType)),
          .writtenBytes = elements * static_cast<double>(byteWidth(rowType))};
}

inline Work combineWork(double rows, int64_t width, DType rowType, double arrayBytes) {
  const double elements = rows * static_cast<double>(width);
  return {.kind = Work::Kind::Kernel,
          .readBytes = elements * static_cast<double>(byteWidth(rowType)),
          .writtenBytes = arrayBytes,
          .instructions = elements};
}

// `n` and `k` are those of runtime::GroupedMatmul.
struct GroupedSizes {
  double rows = 0;      // Of all the rank's experts.
  int64_t experts = 0;  // The rank's.
  int64_t n = 1, k = 1;
  DType type = DType::F32, outType = DType::F32;
  bool givesWeights = false;
  bool readsOut = false;   // It adds to what its result holds.
  double narrowBytes = 0;  // For each of the weights, if they are narrow.
};

// Few rows, as in decoding, leave some experts without any. Their weights are not read.
inline Work groupedWork(const GroupedSizes& sizes) {
  const auto& [rows, experts, n, k, type, outType, givesWeights, readsOut, narrowBytes] = sizes;
  if (rows <= 0 || experts == 0) return {.kind = Work::Kind::GroupedProduct};
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double idleShare = givesWeights ? 0 : std::pow(1 - 1 / real(experts), rows);
  const int64_t busy = std::max<int64_t>(std::llround(real(experts) * (1 - idleShare)), 1);
  const auto each = static_cast<int64_t>(std::ceil(rows / real(busy)));
  const double weights = real(busy) * real(n) * real(k);
  const double width = real(byteWidth(type));
  const double read =
      givesWeights ? rows * real(n + k) * width
                   : rows * real(k) * width + weights * (narrowBytes > 0 ? narrowBytes : width);
  const double writtenBytes = (givesWeights ? weights : rows * real(n)) * real(byteWidth(outType));
  return {.kind = Work::Kind::GroupedProduct,
          .readBytes = read + (readsOut ? writtenBytes : 0),
          .writtenBytes = writtenBytes,
          .batch = busy,
          .m = givesWeights ? k : each,
          .n = n,
          .k = givesWeights ? each : k,
          .isHalf = type != DType::F32,
          .alignment = std::gcd(n, k),
          .givesWeights = givesWeights,
          .widensB = narrowBytes > 0,
          .isFp8 = isFp8(type)};
}

}  // namespace partita::backend
