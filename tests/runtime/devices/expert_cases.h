#pragma once

// Random routings for the checks of expert layers.

#include "runtime/core/expert_calls.h"
#include "tests/runtime/devices/check.h"

namespace partita::selftest {

struct RoutingCase {
  Routing routing;
  // Shares of the slots. The others name any expert but every third, which so has no rows, and may
  // name one that the token has named already.
  double elsewhere = 0, inLastExpert = 0;
};

struct RoutedRow {
  int64_t expert, token, slot;
};

class Routed {
 public:
  Routed(runtime::Device& device, const RoutingCase& c);

  // Sets new choices, and returns the rows that they make, in order.
  std::vector<RoutedRow> draw(uint64_t seed) const;
  // Queues the making of `table`, and returns it.
  const int32_t* route(runtime::Step& step) const;

  Array table;

 private:
  RoutingCase case_;
  Array choices_;
};

// Gives random values to `rows` rows of `width`, and NaN to the rest. Returns what the array holds.
std::vector<double> randomizeRows(const Array& array, uint64_t seed, int64_t rows, int64_t width,
                                  int64_t pitch);

// For a sum that is rounded once to the type.
double toleranceOfSum(DType type);

}  // namespace partita::selftest
