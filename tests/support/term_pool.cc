#include "tests/support/term_pool.h"

#include "base/support/error.h"
#include "ir/dialect/types.h"

namespace partita::testing {
namespace {

constexpr size_t kMostDimensions = 4;
constexpr int64_t kMostElements = 400;
constexpr double kLargestOperand = 8;

}  // namespace

int TermPool::newFactor(int64_t size) {
  sizes_.push_back(size);
  return static_cast<int>(sizes_.size()) - 1;
}

int64_t TermPool::sizeOf(const ir::Factors& factors) const {
  return elementCount(ir::pick(sizes_, factors));
}

ir::Factors TermPool::shuffled(ir::Factors factors) {
  llvm::shuffle(factors.begin(), factors.end(), random_);
  return factors;
}

ir::Factors TermPool::some(const ir::Factors& factors, size_t least, size_t most) {
  ir::Factors chosen = shuffled(factors);
  chosen.resize(std::min(chosen.size(), least + below(most - least + 1)));
  return chosen;
}

bool TermPool::fits(const ir::Factors& factors) const {
  return factors.size() <= kMostDimensions && sizeOf(factors) <= kMostElements;
}

std::optional<PooledTerm> TermPool::find(DType type,
                                         llvm::function_ref<bool(const PooledTerm&)> suits) {
  std::optional<PooledTerm> found;
  // Favouring the latest values makes long chains.
  for (const PooledTerm& term : llvm::reverse(terms_)) {
    if (ir::dtypeOf(term.value) != type || !suits(term)) continue;
    found = term;
    if (oneIn(2)) break;
  }
  if (!found || found->bound <= kLargestOperand) return found;
  if (isFloat(type) && !found->isExact) {
    return PooledTerm{builder_.apply(ir::Function::Tanh, {*found}), 1, false};
  }
  const ir::Term five{builder_.scalar(5, type), {}};
  return PooledTerm{builder_.apply(ir::Function::Rem, {*found, five}), 5, true};
}

PooledTerm TermPool::take(DType type, size_t leastRank, bool mustBeExact) {
  const std::optional<PooledTerm> found = find(type, [&](const PooledTerm& term) {
    return term.factors.size() >= leastRank && fits(term.factors) && (term.isExact || !mustBeExact);
  });
  if (found) return *found;
  ir::Factors factors;
  while (factors.empty() || !fits(factors)) factors = some(ir::firstFactors(sizes_.size()), 2, 4);
  return source(type, factors);
}

PooledTerm TermPool::takeWithin(DType type, const ir::Factors& factors, bool mustBeExact) {
  const auto suits = [&](const PooledTerm& term) {
    return ir::without(term.factors, factors).empty() && (term.isExact || !mustBeExact);
  };
  const std::optional<PooledTerm> found = oneIn(2) ? find(type, suits) : std::nullopt;
  return found ? *found : source(type, some(factors, 0, kMostDimensions));
}

PooledTerm TermPool::takeBeside(DType type, const ir::Term& term) {
  const std::optional<PooledTerm> found = find(type, [&](const PooledTerm& other) {
    return other.value != term.value && fits(ir::joined(term.factors, other.factors));
  });
  return found ? *found : takeWithin(type, term.factors);
}

PooledTerm TermPool::input(const ir::Tensor& values, const ir::Factors& factors) {
  const std::string name = concat("in", inputs_.size());
  inputs_[name] = values;
  return {{builder_.input(name, values.shape, values.type), factors},
          isFloat(values.type) ? 2. : 4};
}

PooledTerm TermPool::source(DType type, const ir::Factors& factors) {
  if (type == DType::I64 && oneIn(3)) {
    return {builder_.positions(factors, sizes_), static_cast<double>(sizeOf(factors))};
  }
  const ir::Tensor values = randomTensor(type, ir::pick(sizes_, factors), random_);
  if (!terms_.empty() && oneIn(3)) return {{builder_.constant(values), factors}, 4};
  return terms_.emplace_back(input(values, factors));
}

void TermPool::add(const ir::Term& term, double bound, bool isExact) {
  const DType type = ir::dtypeOf(term.value);
  terms_.push_back({term, type == DType::Bool ? 1 : bound, isExact || !isFloat(type)});
}

}  // namespace partita::testing
