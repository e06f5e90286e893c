#pragma once

// Sizes and indices of which a part is known only on each rank, at run time.

#include <compare>
#include <optional>
#include <vector>

#include "base/layout/layout.h"
#include "ir/dialect/generation.h"

namespace partita::backend {

struct Size;

// A dimension of a whole tensor, and how it is split.
struct Dim {
  int64_t size = 1;
  Axes axes;
  int64_t parts = 1;
  ir::Count count = ir::Count::Fixed;  // If each step gives the size, `size` is its limit.

  bool varies() const { return count != ir::Count::Fixed; }
  bool splitsEvenly(int64_t ways) const { return ways == 1 || (!varies() && size % ways == 0); }

  // Of this rank's slice.
  Size extent() const;
  Size begin() const;
  int64_t largestExtent() const { return ceilDiv(size, parts); }
  bool isUnit() const { return size == parts && !varies(); }

  auto operator<=>(const Dim&) const = default;
};

using Dims = std::vector<Dim>;

// A variable of the generated step: a number that differs between ranks, microbatches or steps.
struct Symbol {
  enum class Kind {
    Extent,
    Begin,
    Microbatch,
    // The members of the RingBlock at hand. None is above its dimension's size.
    BlockQueries,
    BlockKeys,
    QuerySlot,
    KeySlot,
    QueryRow,
    KeyRow,
    FirstQuery,
    FirstKey
  };
  Kind kind = Kind::Extent;
  Dim dim;

  bool isOfBlock() const { return kind >= Kind::BlockQueries; }
  auto operator<=>(const Symbol&) const = default;
};

// A constant times some symbols.
struct Size {
  int64_t factor = 1;
  std::vector<Symbol> symbols;  // Sorted.

  Size(int64_t constant = 1) : factor(constant) {}
  explicit Size(const Symbol& symbol) : symbols{symbol} {}

  bool isConstant() const { return symbols.empty(); }
  bool isMultipleOf(int64_t count) const { return factor % count == 0; }
  // No rank's value is larger.
  int64_t largest() const;
  // The same, but in a generation step of one token.
  int64_t usual() const;

  auto operator<=>(const Size&) const = default;
};

Size operator*(Size left, const Size& right);
Size countOf(const Dims& dims);
// Nothing if `whole` is no multiple of `part` on every rank.
std::optional<Size> quotientOf(Size whole, const Size& part);

// What an index is made from: the number 1, a kernel's loop, or one of its values.
struct Atom {
  enum class Kind { Loop, Value, One };
  Kind kind = Kind::One;
  int id = 0;

  auto operator<=>(const Atom&) const = default;
};

// A sum of atoms times sizes.
struct Affine {
  struct Term {
    Atom atom;
    Size size;
    auto operator<=>(const Term&) const = default;
  };
  std::vector<Term> terms;  // Sorted; like terms are merged, and none is 0.

  static Affine of(const Size& size);
  static Affine ofLoop(int loop) { return {{{{Atom::Kind::Loop, loop}, 1}}}; }
  static Affine ofValue(int value) { return {{{{Atom::Kind::Value, value}, 1}}}; }

  // What it grows by with each step of a loop, and what is left without that loop.
  Affine strideOf(int loop) const;
  Affine without(int loop) const;
  bool isMultipleOf(int64_t count) const;

  auto operator<=>(const Affine&) const = default;
};

Affine operator+(Affine left, const Affine& right);
Affine operator*(const Affine& left, const Size& right);
inline Affine operator-(const Affine& left, const Affine& right) { return left + right * -1; }

// One for each dimension of a tensor, counted within this rank's slice.
using Index = std::vector<Affine>;

// In elements, outermost first.
using Strides = std::vector<Size>;

// A dense [outer, dim, inner] array, whose middle dimension a group of ranks cuts into pieces.
struct Cut {
  Size outer;
  Dim dim;
  Size inner;

  bool operator==(const Cut&) const = default;
};

}  // namespace partita::backend
