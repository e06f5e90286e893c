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

Elimination::Elimination(const Problem& problem, const Schedule& schedule, const Prices& prices)
    : problem_(problem),
      schedule_(schedule),
      valuesOf_(schedule.scopes.size()),
      priceOfLimit_(prices.ofLimit) {
  std::map<std::tuple<int, int, double>, int> knownTerms;
  for (size_t index = 0; index < problem.terms.size(); ++index) {
    const Term& term = problem.terms[index];
    const Scope& scope = schedule.scopes[index];
    const bool isTransposed = scope.size() == 2 && scope.front() == term.second;
    const double price = prices.ofBytes[index];
    const auto [known, isNew] = knownTerms.try_emplace(
        {term.table, isTransposed ? problem.choiceCounts[term.first] : 0, price}, pool_.size());
    if (isNew) pool_.push_back(priced(term, isTransposed, price));
    valuesOf_[index] = known->second;
  }
  std::map<std::vector<int>, int> knownMerges;
  for (const Schedule::Bucket& bucket : schedule.buckets) {
    for (const Schedule::Merge& merge : bucket.merges) {
      std::vector<int> key{merge.pattern};
      for (int input : merge.inputs) key.push_back(valuesOf_[input]);
      const auto [known, isNew] = knownMerges.try_emplace(std::move(key), pool_.size());
      if (isNew) {
        pool_.push_back(merged(merge, bucket.node));
        steps_ +=
            static_cast<double>(pool_.back().size() * (problem.choiceCounts[bucket.node] + 16)) / 2;
      }
      valuesOf_[merge.message] = known->second;
    }
  }
  for (size_t function = 0; function < valuesOf_.size(); ++function) {
    if (schedule.scopes[function].empty()) leastSum_ += pool_[valuesOf_[function]].front();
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

Elimination::Values Elimination::merged(const Schedule::Merge& merge, int node) const {
  const Scope& scope = schedule_.scopes[merge.message];
  const size_t width = problem_.choiceCounts[node];
  size_t size = 1;
  for (int other : scope) size *= problem_.choiceCounts[other];

  // Inputs without the message's fastest node are summed once for a whole run of entries.
  const size_t run = scope.empty() ? 1 : problem_.choiceCounts[scope.back()];
  Values message(size);
  Values steady(width);
  Values sum(width);
  const Values zeros(width);
  std::vector<std::pair<const double*, size_t>> moving;
  for (size_t start = 0; start < size; start += run) {
    std::ranges::fill(steady, 0);
    moving.clear();
    for (int input : merge.inputs) {
      const Scope& own = schedule_.scopes[input];
      const double* row = pool_[valuesOf_[input]].data();
      size_t rest = start;
      for (auto other = scope.rbegin(); other != scope.rend(); ++other) {
        row += rest % problem_.choiceCounts[*other] * strideOf(problem_, own, *other);
        rest /= problem_.choiceCounts[*other];
      }
      if (const size_t stride = scope.empty() ? 0 : strideOf(problem_, own, scope.back())) {
        moving.emplace_back(row, stride);
      } else {
        for (size_t choice = 0; choice < width; ++choice) steady[choice] += row[choice];
      }
    }
    if (moving.empty()) moving.emplace_back(zeros.data(), 0);
    for (size_t step = 0; step < run; ++step) {
      const double* others = steady.data();
      for (size_t at = 1; at < moving.size(); ++at) {
        const double* row = moving[at].first + step * moving[at].second;
        std::transform(others, others + width, row, sum.begin(), std::plus());
        others = sum.data();
      }
      message[start + step] = leastSum(others, moving[0].first + step * moving[0].second, width);
    }
  }
  return message;
}

const double* Elimination::entryAt(int function, const Choices& choices, int skipped) const {
  size_t entry = 0;
  for (int node : schedule_.scopes[function]) {
    entry = entry * problem_.choiceCounts[node] + (node == skipped ? 0 : choices[node]);
  }
  return &pool_[valuesOf_[function]][entry];
}

void Elimination::regrets(const Schedule::Bucket& bucket, const Choices& choices,
                          std::vector<double>& sums) const {
  sums.assign(problem_.choiceCounts[bucket.node], 0);
  for (const Schedule::Merge& merge : bucket.merges) {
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
  for (auto bucket = schedule_.buckets.rbegin(); bucket != schedule_.buckets.rend(); ++bucket) {
    regrets(*bucket, choices, options);
    choices[bucket->node] = static_cast<int>(std::ranges::min_element(options) - options.begin());
  }
  return choices;
}

}  // namespace partita::solver
