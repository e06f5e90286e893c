#pragma once

#include "tests/support/graphs.h"

namespace partita::testing {

// A value of a random graph, with what keeps the graph's numbers tame.
struct PooledTerm : ir::Term {
  double bound = 2;  // No element is larger.
  // No rounding led to it, so it can be compared or truncated with the same result anywhere.
  bool isExact = true;
};

// The values of a growing random graph. Factors are numbered across the whole graph.
class TermPool {
 public:
  TermPool(ir::Builder& builder, std::mt19937& random) : builder_(builder), random_(random) {}

  int below(size_t limit) { return static_cast<int>(random_() % limit); }
  bool oneIn(size_t odds) { return below(odds) == 0; }
  template <class T>
  T oneOf(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  int newFactor(int64_t size);
  const Shape& sizes() const { return sizes_; }
  int64_t sizeOf(const ir::Factors& factors) const;
  ir::Factors shuffled(ir::Factors factors);
  // From `least` to `most` of them, in any order.
  ir::Factors some(const ir::Factors& factors, size_t least, size_t most);
  // Whether a tensor with these factors is small enough.
  bool fits(const ir::Factors& factors) const;

  // Each gives a value of the graph if one suits, and otherwise a new input or constant.
  PooledTerm take(DType type, size_t leastRank = 1, bool mustBeExact = false);
  PooledTerm takeWithin(DType type, const ir::Factors& factors, bool mustBeExact = false);
  // One whose factors fit in a tensor together with those of `term`.
  PooledTerm takeBeside(DType type, const ir::Term& term);

  PooledTerm input(const ir::Tensor& values, const ir::Factors& factors);
  PooledTerm source(DType type, const ir::Factors& factors);
  void add(const ir::Term& term, double bound, bool isExact);

  const std::vector<PooledTerm>& terms() const { return terms_; }
  const ir::NamedTensors& inputs() const { return inputs_; }

 private:
  std::optional<PooledTerm> find(DType type, llvm::function_ref<bool(const PooledTerm&)> suits);

  ir::Builder& builder_;
  std::mt19937& random_;
  Shape sizes_{2, 3, 4, 5, 7, 8};
  std::vector<PooledTerm> terms_;
  ir::NamedTensors inputs_;
};

}  // namespace partita::testing
