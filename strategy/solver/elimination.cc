#include "strategy/solver/elimination.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace partita::solver {
namespace {

constexpr size_t kStepsOfFunction = 300;

// Four running minima, since one would make each step wait for the last.
double leastSum(const double* a, const double* b, size_t count) {
  double least[4] = {kInfinite, kInfinite, kInfinite, kInfinite};
  size_t at = 0;
  for (; at + 4 <= count; at += 4) {
    for (size_t lane = 0; lane < 4; ++lane) {
      least[lane] = std::min(least[lane], a[at + lane] + b[at + lane]);
    }
  }
  for (; at < count; ++at) least[0] = std::min(least[0], a[at] + b[at]);
  return std::min({least[0], least[1], least[2], least[3]});
}

}  // namespace

struct Elimination::Scratch {
  std::vector<const double*> rows;  // One an input.
  std::vector<size_t> place;        // In the message, but for its fastest node.
  Values steady, sum;
  std::vector<size_t> moving;
};

Elimination::Elimination(const Problem& problem, const EliminationOrder& ordering,
                         const Prices& prices)
    : problem_(problem),
      ordering_(ordering),
      valuesOf_(ordering.scopes.size()),
      priceOfLimit_(prices.ofLimit) {
  // Values that rest on a table with a single term cannot come again, so they are not looked up.
  std::vector<int> termsOfTable(problem.tables.size());
  for (const Term& term : problem.terms) ++termsOfTable[term.table];
  std::vector<bool> mayRecur(valuesOf_.size());
  pool_.reserve(valuesOf_.size());

  std::map<std::tuple<int, int, double>, int> knownTerms;
  for (size_t index = 0; index < problem.terms.size(); ++index) {
    const Term& term = problem.terms[index];
    const Scope& scope = ordering.scopes[index];
    const bool isTransposed = scope.size() == 2 && scope.front() == term.second;
    const double price = prices.ofBytes[index];
    int& values = valuesOf_[index] = static_cast<int>(pool_.size());
    mayRecur[index] = termsOfTable[term.table] > 1;
    if (mayRecur[index]) {
      const int rows = isTransposed ? problem.choiceCounts[term.first] : 0;
      values = knownTerms.try_emplace({term.table, rows, price}, values).first->second;
    }
    if (values == pool_.size()) pool_.push_back(priced(term, isTransposed, price));
  }

  std::map<std::vector<int>, int> knownMerges;
  std::vector<int> key;
  Scratch scratch;
  for (const EliminationOrder::Bucket& bucket : ordering.buckets) {
    for (const EliminationOrder::Merge& merge : bucket.merges) {
      int& values = valuesOf_[merge.message] = static_cast<int>(pool_.size());
      if (std::ranges::all_of(merge.inputs, [&](int input) -> bool { return mayRecur[input]; })) {
        mayRecur[merge.message] = true;
        key.assign(1, merge.pattern);
        for (int input : merge.inputs) key.push_back(valuesOf_[input]);
        values = knownMerges.try_emplace(key, values).first->second;
      }
      if (values < pool_.size()) continue;
      pool_.push_back(merged(merge, scratch));
      const size_t width = problem.choiceCounts[bucket.node];
      steps_ += static_cast<double>(pool_.back().size() * (width + 16)) / 2;
    }
  }
  for (size_t function = 0; function < valuesOf_.size(); ++function) {
    if (ordering.scopes[function].empty()) leastSum_ += pool_[valuesOf_[function]].front();
  }
  for (const Values& values : pool_) entries_ += values.size();
  steps_ += static_cast<double>(entries_ + kStepsOfFunction * valuesOf_.size());
}

double Elimination::boundWithin(int64_t memoryLimit) const {
  if (priceOfLimit_ == 0 || leastSum_ == kInfinite) return leastSum_;
  const double refund = priceOfLimit_ * static_cast<double>(memoryLimit);
  return leastSum_ - refund - roundingOf(leastSum_ + refund, valuesOf_.size());
}

Elimination::Values Elimination::priced(const Term& term, bool isTransposed, double price) const {
  const Table& table = problem_.tables[term.table];
  Values values(table.costs.size());
  const size_t rows = problem_.choiceCounts[term.first];
  const size_t columns = values.size() / rows;
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column) {
      const size_t entry = row * columns + column;
      values[isTransposed ? column * rows + row : entry] =
          table.costs[entry] + static_cast<double>(table.bytes[entry]) * price;
    }
  }
  return values;
}

Elimination::Values Elimination::merged(const EliminationOrder::Merge& merge,
                                        Scratch& scratch) const {
  const EliminationOrder::Pattern& pattern = ordering_.patterns[merge.pattern];
  const size_t width = pattern.width;
  const size_t inputs = merge.inputs.size();
  const size_t fastest = pattern.counts.size() - 1;
  const size_t run = pattern.counts[fastest];
  const size_t* runStrides = &pattern.strides[fastest * inputs];
  size_t size = 1;
  for (size_t count : pattern.counts) size *= count;

  auto& [rows, place, steady, sum, moving] = scratch;
  rows.clear();
  moving.clear();
  for (size_t input = 0; input < inputs; ++input) {
    rows.push_back(pool_[valuesOf_[merge.inputs[input]]].data());
    if (runStrides[input] > 0 || (moving.empty() && input + 1 == inputs)) moving.push_back(input);
  }
  place.assign(fastest, 0);
  steady.resize(width);
  sum.resize(width);
  Values message(size);
  for (size_t start = 0; start < size; start += run) {
    // Inputs without the message's fastest node are summed once for a whole run of entries.
    std::ranges::fill(steady, 0);
    for (size_t input = 0; input < inputs; ++input) {
      if (runStrides[input] > 0 || input == moving[0]) continue;
      for (size_t choice = 0; choice < width; ++choice) steady[choice] += rows[input][choice];
    }
    for (size_t step = 0; step < run; ++step) {
      const double* others = steady.data();
      for (size_t at = 1; at < moving.size(); ++at) {
        const double* row = rows[moving[at]] + step * runStrides[moving[at]];
        std::transform(others, others + width, row, sum.begin(), std::plus());
        others = sum.data();
      }
      message[start + step] =
          leastSum(others, rows[moving[0]] + step * runStrides[moving[0]], width);
    }
    for (size_t digit = fastest; digit-- > 0;) {
      const size_t* strides = &pattern.strides[digit * inputs];
      if (++place[digit] < pattern.counts[digit]) {
        for (size_t input = 0; input < inputs; ++input) rows[input] += strides[input];
        break;
      }
      for (size_t input = 0; input < inputs; ++input)
        rows[input] -= strides[input] * (place[digit] - 1);
      place[digit] = 0;
    }
  }
  return message;
}

const double* Elimination::entryAt(int function, const Choices& choices, int skipped) const {
  size_t entry = 0;
  for (int node : ordering_.scopes[function]) {
    entry = entry * problem_.choiceCounts[node] + (node == skipped ? 0 : choices[node]);
  }
  return &pool_[valuesOf_[function]][entry];
}

void Elimination::regrets(const EliminationOrder::Bucket& bucket, const Choices& choices,
                          std::vector<double>& sums) const {
  sums.assign(problem_.choiceCounts[bucket.node], 0);
  for (const EliminationOrder::Merge& merge : bucket.merges) {
    for (int input : merge.inputs) {
      const double* row = entryAt(input, choices, bucket.node);
      for (size_t choice = 0; choice < sums.size(); ++choice) sums[choice] += row[choice];
    }
    const double promised = *entryAt(merge.message, choices, bucket.node);
    if (promised == kInfinite) continue;  // So are all the sums.
    for (double& sum : sums) sum -= promised;
  }
}

Choices Elimination::bestChoices() const {
  Choices choices(problem_.choiceCounts.size());
  std::vector<double> options;
  for (auto bucket = ordering_.buckets.rbegin(); bucket != ordering_.buckets.rend(); ++bucket) {
    regrets(*bucket, choices, options);
    choices[bucket->node] = static_cast<int>(std::ranges::min_element(options) - options.begin());
  }
  return choices;
}

}  // namespace partita::solver
