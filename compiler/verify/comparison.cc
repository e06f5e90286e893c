#include "compiler/verify/comparison.h"

#include <algorithm>
#include <cmath>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

// What summing in another order can change, through many layers.
double toleranceOf(DType dtype) {
  // A value that crosses to the next code changes by up to a quarter, and makes others cross.
  if (isFp8(dtype)) return 0.5;
  if (dtype == DType::BF16) return 0.06;
  return dtype == DType::F16 ? 0.01 : 2e-4;
}

// Models mask scores with their type's lowest value, which would hide any difference in the rest.
double scaleOf(const std::vector<double>& values, DType dtype) {
  const double mask = dtype == DType::F16 || isFp8(dtype) ? 6e4 : 1e30;
  double scale = 0;
  for (double value : values) {
    if (std::abs(value) < mask) scale = std::max(scale, std::abs(value));
  }
  return scale;
}

double errorOf(double have, double want, double scale) {
  if (have == want) return 0;
  if (!std::isfinite(have) || !std::isfinite(want)) return INFINITY;
  return std::abs(have - want) / std::max(scale, std::abs(want));
}

}  // namespace

Comparison compareTensors(const HostTensor& planned, const HostTensor& onOneDevice, DType dtype,
                          double leastScale) {
  if (planned.shape != onOneDevice.shape) {
    fail(printable(planned.name), " has shape ", toString(planned.shape), ", but on one device ",
         toString(onOneDevice.shape));
  }
  const std::vector<double> have = toDoubles(planned), want = toDoubles(onOneDevice);
  const double scale = std::max(leastScale, scaleOf(want, dtype));
  Comparison result = {.name = planned.name, .shape = planned.shape};
  if (isFloat(planned.type)) {
    // An f16 output is rounded to f16 whatever the model computes in.
    result.tolerance = std::max(toleranceOf(dtype), toleranceOf(planned.type));
  }
  // A NaN that both have is the model's doing, so any real difference says more.
  std::optional<int64_t> sharedNan;
  const auto take = [&](int64_t at, double error) {
    result.error = error;
    result.worst = at;
    result.planned = have[at];
    result.onOneDevice = want[at];
  };
  for (int64_t at = 0; at < std::ssize(want); ++at) {
    if (std::isnan(have[at]) && std::isnan(want[at])) {
      if (!sharedNan) sharedNan = at;
    } else if (const double error = errorOf(have[at], want[at], scale);
               at == 0 || error > result.error) {
      take(at, error);
    }
  }
  if (sharedNan && result.agrees()) take(*sharedNan, INFINITY);
  return result;
}

double leastGradientScale(const std::map<std::string, HostTensor>& outputs, DType dtype) {
  double largest = 0;
  for (const auto& [name, tensor] : outputs) {
    if (!name.starts_with(training::kGradientPrefix)) continue;
    largest = std::max(largest, scaleOf(toDoubles(tensor), dtype));
  }
  return largest / (dtype == DType::F32 ? 100 : 10);
}

bool Comparison::isNanInBoth() const { return std::isnan(planned) && std::isnan(onOneDevice); }

bool Verification::agrees() const { return std::ranges::all_of(outputs, &Comparison::agrees); }

}  // namespace partita
