#include "backend/graph/size.h"

#include <algorithm>

namespace partita::backend {

Size Dim::extent() const {
  if (!varies() && splitsEvenly(parts)) return size / parts;
  return Size(Symbol{Symbol::Kind::Extent, *this});
}

Size Dim::begin() const {
  if (parts == 1) return 0;
  if (!splitsEvenly(parts)) return Size(Symbol{Symbol::Kind::Begin, *this});
  // As a multiple of the slice's number, so that its alignment shows.
  return Size(Symbol{Symbol::Kind::Begin, {parts, axes, parts}}) * (size / parts);
}

int64_t Size::largest() const {
  int64_t product = factor;
  for (const Symbol& symbol : symbols) {
    product *= symbol.kind == Symbol::Kind::Extent ? symbol.dim.largestExtent() : symbol.dim.size;
  }
  return product;
}

int64_t Size::usual() const {
  Size fixed = *this;
  std::erase_if(fixed.symbols, [](const Symbol& symbol) { return symbol.dim.varies(); });
  return fixed.largest();
}

Size operator*(Size left, const Size& right) {
  left.factor *= right.factor;
  if (left.factor == 0) return 0;
  left.symbols.insert(left.symbols.end(), right.symbols.begin(), right.symbols.end());
  std::ranges::sort(left.symbols);
  return left;
}

Size countOf(const Dims& dims) {
  Size count;
  for (const Dim& dim : dims) count = count * dim.extent();
  return count;
}

std::optional<Size> quotientOf(Size whole, const Size& part) {
  if (part.factor == 0 || !whole.isMultipleOf(part.factor)) return std::nullopt;
  whole.factor /= part.factor;
  for (const Symbol& symbol : part.symbols) {
    const auto found = std::ranges::find(whole.symbols, symbol);
    if (found == whole.symbols.end()) return std::nullopt;
    whole.symbols.erase(found);
  }
  return whole;
}

Affine Affine::of(const Size& size) { return Affine{{{Atom{}, 1}}} * size; }

Affine Affine::strideOf(int loop) const {
  Affine stride;
  for (const Term& term : terms) {
    if (term.atom == Atom{Atom::Kind::Loop, loop}) stride = stride + of(term.size);
  }
  return stride;
}

Affine Affine::without(int loop) const {
  Affine rest = *this;
  std::erase_if(rest.terms,
                [&](const Term& term) { return term.atom == Atom{Atom::Kind::Loop, loop}; });
  return rest;
}

bool Affine::isMultipleOf(int64_t count) const {
  return std::ranges::all_of(terms,
                             [&](const Term& term) { return term.size.isMultipleOf(count); });
}

Affine operator+(Affine left, const Affine& right) {
  for (const Affine::Term& term : right.terms) {
    const auto like = std::ranges::find_if(left.terms, [&](const Affine::Term& other) {
      return other.atom == term.atom && other.size.symbols == term.size.symbols;
    });
    if (like == left.terms.end()) {
      left.terms.push_back(term);
    } else {
      like->size.factor += term.size.factor;
    }
  }
  std::erase_if(left.terms, [](const Affine::Term& term) { return term.size.factor == 0; });
  std::ranges::sort(left.terms);
  return left;
}

Affine operator*(const Affine& left, const Size& right) {
  Affine scaled = left;
  for (Affine::Term& term : scaled.terms) term.size = term.size * right;
  return Affine{} + scaled;
}

}  // namespace partita::backend
