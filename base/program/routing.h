#pragma once

// How a rank stores the rows that its experts work on. Each token names a few experts, in its
// slots. A row is a pair of a token and one of this rank's experts that it names. Rows lie expert
// after expert, and an expert's in the order of their tokens. How many there are is known only on
// the device, so work follows that count and memory follows a bound.

#include <algorithm>
#include <cstdint>

namespace partita {

// What a plan assumes of the rank with the most rows, against an even load, if experts are split.
constexpr double kAssumedLoad = 1.2;

// One rank's. Any of the three may be 0.
struct Routing {
  int64_t tokens = 0, slots = 0, experts = 0;

  // Under any routing.
  constexpr int64_t mostRows() const { return tokens * (slots < experts ? slots : experts); }
  // Under the load that plans assume, if the layer has `allExperts`.
  double assumedRows(int64_t allExperts) const {
    const double share = static_cast<double>(experts) / static_cast<double>(allExperts);
    const double even = static_cast<double>(tokens) * static_cast<double>(slots) * share;
    return std::min(experts < allExperts ? even * kAssumedLoad : even,
                    static_cast<double>(mostRows()));
  }

  // A routing's table is an array of i32. It starts with the count of rows, and these say where its
  // other parts start.
  constexpr int64_t firstRows() const { return 1; }  // Of each expert, and then the count again.
  constexpr int64_t tokenOfRow() const { return firstRows() + experts + 1; }
  constexpr int64_t expertOfRow() const { return tokenOfRow() + mostRows(); }
  // [tokens, slots]. It is -1 for another rank's expert, and for one that an earlier slot names.
  constexpr int64_t rowOfSlot() const { return expertOfRow() + mostRows(); }
  // For the kernels that make the table: kSegments counts for each expert.
  constexpr int64_t scratch() const { return rowOfSlot() + tokens * slots; }
  constexpr int64_t tableSize() const { return scratch() + experts * kSegments; }

  static constexpr int64_t kSegments = 64;
};

}  // namespace partita
