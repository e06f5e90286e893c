// Sorts, and the scatters that are no sums of floats.

#include <cmath>
#include <numeric>
#include <random>

#include "base/support/error.h"
#include "tests/runtime/devices/check.h"
#include "tests/runtime/devices/sequence_routes.h"

namespace partita::selftest {
namespace {

// Small whole numbers, so that many are equal, and for floats a few special ones.
std::vector<double> fill(const Array& array, DType type, uint64_t seed, int reach) {
  std::mt19937_64 generator(seed);
  const double specials[] = {NAN, -NAN, -0.0, HUGE_VAL, -HUGE_VAL};
  std::vector<double> values(array.count());
  for (double& value : values) {
    const uint64_t special = generator() % (20 * std::size(specials));
    value = isFloat(type) && special < std::size(specials)
                ? specials[special]
                : std::uniform_int_distribution(-reach, reach)(generator);
  }
  array.set(values);
  return values;
}

Check sortCheck(runtime::Device& device, const SortRoute& route, const kernels::Sorting& p) {
  const Array in(device, p.type, p.rows * p.width), out(device, DType::I64, p.rows * p.count);
  const Array scratch(device, DType::I32, 2 * in.count());
  const auto prepare = [=](uint64_t seed) {
    const std::vector<double> values = fill(in, p.type, seed, 100);
    Wanted wanted;
    for (int64_t row = 0; row < p.rows; ++row) {
      std::vector<int64_t> order(p.width);
      std::iota(order.begin(), order.end(), 0);
      const double sign = p.isAscending ? 1 : -1;
      std::ranges::sort(order, {}, [&](int64_t place) {
        const double value = values[row * p.width + place];
        return std::isnan(value) ? std::tuple(sign, 0.0, place)
                                 : std::tuple(0.0, sign * value, place);
      });
      wanted.insert(wanted.end(), order.begin(), order.begin() + p.count);
    }
    return wanted;
  };
  const auto queue = [=](runtime::Step& step) {
    route.queue(step, p, in.data(), reinterpret_cast<int64_t*>(out.data()),
                reinterpret_cast<int32_t*>(scratch.data()));
    return true;
  };
  return {concat("sort: ", p.count, " of ", p.width, " in ", nameOf(p.type)), out, prepare, queue};
}

double combined(Reduction reduction, double a, double b) {
  if (reduction == Reduction::Sum) return a + b;
  if (reduction == Reduction::Product || std::isnan(a) || std::isnan(b)) return a * b;
  return reduction == Reduction::Max ? std::max(a, b) : std::min(a, b);
}

double identityOf(const ScatterRoute& route) {
  if (route.reduction == Reduction::Sum) return 0;
  if (route.reduction == Reduction::Product) return 1;
  const double past = isFloat(route.type) ? HUGE_VAL : std::exp2(8 * byteWidth(route.type) - 1);
  return route.reduction == Reduction::Max ? -past : past - 1;
}

Check scatterCheck(runtime::Device& device, const ScatterRoute& route,
                   const kernels::Scattering& p) {
  const Array updates(device, route.type, p.batch * p.lookups * p.width);
  const Array indices(device, DType::I64, p.batch * p.lookups);
  const Array out(device, isFloat(route.type) ? DType::F32 : route.type,
                  p.batch * p.rows * p.width);
  const auto prepare = [=](uint64_t seed) {
    const std::vector<double> values = fill(updates, route.type, seed, 2);
    std::mt19937_64 generator(seed + 1);
    std::vector<double> chosen(indices.count()), totals(out.count(), identityOf(route));
    for (int64_t lookup = 0; lookup < indices.count(); ++lookup) {
      const int64_t row = std::uniform_int_distribution<int64_t>(-1, p.rows - 1)(generator);
      chosen[lookup] = static_cast<double>(row);
      for (int64_t column = 0; row >= 0 && column < p.width; ++column) {
        double& total = totals[(lookup / p.lookups * p.rows + row) * p.width + column];
        total = combined(route.reduction, total, values[lookup * p.width + column]);
      }
    }
    indices.set(chosen);
    return Wanted(totals.begin(), totals.end());
  };
  const auto queue = [=](runtime::Step& step) {
    route.queue(step, p, updates.data(), reinterpret_cast<const int64_t*>(indices.data()),
                out.data());
    return true;
  };
  return {concat("scatter: reduction ", static_cast<int>(route.reduction), " of ", p.lookups,
                 " rows of ", p.width, " in ", nameOf(route.type)),
          out, prepare, queue};
}

}  // namespace

std::vector<Check> sortingChecks(runtime::Device& device) {
  std::vector<Check> checks;
  for (const SortRoute& route : sortRoutes()) {
    const DType type = route.type;
    for (const kernels::Sorting& problem : std::vector<kernels::Sorting>{{type, 37, 9, 9, true},
                                                                         {type, 3, 64, 20},
                                                                         {type, 2, 130, 130},
                                                                         {type, 2, 1100, 70, true},
                                                                         {type, 1, 1025, 1025},
                                                                         {type, 3, 300, 1},
                                                                         {type, 0, 100, 5}}) {
      checks.push_back(sortCheck(device, route, problem));
    }
  }
  for (const ScatterRoute& route : scatterRoutes()) {
    for (const kernels::Scattering& problem : std::vector<kernels::Scattering>{
             {1, 300, 40, 1}, {3, 50, 31, 90}, {2, 0, 3, 4}, {1, 5, 0, 4}, {1, 5, 3, 0}}) {
      checks.push_back(scatterCheck(device, route, problem));
    }
  }
  return checks;
}

}  // namespace partita::selftest
