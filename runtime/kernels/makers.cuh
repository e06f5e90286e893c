#pragma once

// A maker is a generated kernel that another kernel's block runs for itself. All the block's
// threads call `maker(out, begin, end)`, which writes those elements of its dense result.

#include <type_traits>

namespace partita::kernels {

// In the place of a maker, for an operand that is in memory already.
struct Stored {};

template <class Maker>
constexpr bool kMakes = !std::is_same_v<Maker, Stored>;

}  // namespace partita::kernels
