#include "strategy/solver/messages.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace partita::solver {
namespace {

void addTo(std::vector<double>& sums, const double* values, double factor = 1) {
  for (size_t at = 0; at < sums.size(); ++at) sums[at] += factor * values[at];
}

// Returns what it took off.
double lowerToZero(std::vector<double>& values) {
  const double least = std::ranges::min(values);
  for (double& value : values) value -= least;
  return least;
}

}  // namespace

Messages::Messages(const Problem& problem, Cost ceiling)
    : problem_(problem), ceiling_(ceiling), endsOf_(problem.choiceCounts.size()) {
  for (int count : problem.choiceCounts) own_.emplace_back(count);
  std::map<std::pair<int, int>, int> edges;
  for (const Term& term : problem.terms) {
    int& firstEnd = firstEndOf_.emplace_back(-1);
    steps_ += static_cast<double>(50 + 2 * problem.choiceCounts[term.first]);
    if (term.second < 0) continue;
    const auto [edge, isNew] =
        edges.try_emplace(std::minmax(term.first, term.second), edges.size());
    if (isNew) {
      const size_t size = problem.tables[term.table].costs.size();
      for (int node : {term.first, term.second}) {
        endsOf_[node].push_back(static_cast<int>(ends_.size()));
        ends_.push_back({node, Values(size), Values(problem.choiceCounts[node])});
      }
      hasBytes_.push_back(false);
      steps_ += static_cast<double>(400 + 2 * size);
    }
    firstEnd = 2 * edge->second + (ends_[2 * static_cast<size_t>(edge->second)].node != term.first);
    if (term.begin < term.end) hasBytes_[edge->second] = true;
  }
  fillEdges(false, {Values(problem.terms.size())});
}

void Messages::fillEdges(bool withBytesOnly, const Prices& prices) {
  for (size_t end = 0; end < ends_.size(); ++end) {
    if (hasBytes_[end / 2]) std::ranges::fill(ends_[end].table, 0);
  }
  for (Values& values : own_) std::ranges::fill(values, 0);
  for (size_t index = 0; index < problem_.terms.size(); ++index) {
    const Term& term = problem_.terms[index];
    const Table& table = problem_.tables[term.table];
    const auto priced = [&](size_t entry) {
      return std::min(table.costs[entry], ceiling_) +
             prices.ofBytes[index] * static_cast<double>(table.bytes[entry]);
    };
    const size_t rows = problem_.choiceCounts[term.first];
    const int end = firstEndOf_[index];
    if (end < 0) {
      for (size_t row = 0; row < rows; ++row) own_[term.first][row] += priced(row);
    } else if (!withBytesOnly || hasBytes_[end / 2]) {
      const size_t columns = problem_.choiceCounts[term.second];
      for (size_t row = 0, entry = 0; row < rows; ++row) {
        for (size_t column = 0; column < columns; ++column, ++entry) {
          ends_[end].table[column * rows + row] += priced(entry);
          ends_[end ^ 1].table[entry] += priced(entry);
        }
      }
    }
  }
}

void Messages::reprice(const Prices& prices) {
  priceOfLimit_ = prices.ofLimit;
  fillEdges(true, prices);
}

void Messages::pull(int end, Values& moved) const {
  const size_t count = ends_[end].moved.size();
  moved.assign(count, kInfinite);
  double* __restrict least = moved.data();
  const double* __restrict row = ends_[end].table.data();
  for (const double taken : ends_[end ^ 1].moved) {
    for (size_t at = 0; at < count; ++at) least[at] = std::min(least[at], row[at] - taken);
    row += count;
  }
}

void Messages::visit(int node, bool isForward, Choices& choices) {
  const auto isBehind = [&](int end) { return (ends_[end ^ 1].node < node) == isForward; };
  belief_ = own_[node];
  outlook_ = own_[node];
  size_t behind = 0;
  for (int end : endsOf_[node]) {
    End& near = ends_[end];
    if (isBehind(end)) {
      ++behind;
      pull(end, near.moved);
      lowerToZero(near.moved);
      addTo(outlook_, &near.table[choices[ends_[end ^ 1].node] * outlook_.size()]);
    } else {
      addTo(outlook_, near.moved.data());
    }
    addTo(belief_, near.moved.data());
  }
  choices[node] = static_cast<int>(std::ranges::min_element(outlook_) - outlook_.begin());
  const auto ways = static_cast<double>(std::max(behind, endsOf_[node].size() - behind));
  for (int end : endsOf_[node]) {
    if (!isBehind(end)) addTo(ends_[end].moved, belief_.data(), -1 / ways);
  }
}

Choices Messages::pass() {
  Choices choices(own_.size());
  for (int node = 0; node < own_.size(); ++node) visit(node, true, choices);
  for (int node = static_cast<int>(own_.size()); node-- > 0;) visit(node, false, choices);
  return choices;
}

// Whatever was moved, a point's priced sum is that of its nodes and of what is left on its edges.
std::pair<ChoiceBounds, double> Messages::boundsWithin(int64_t memoryLimit) const {
  const double refund = priceOfLimit_ * static_cast<double>(memoryLimit);
  double sum = 0;
  double size = refund;
  ChoiceBounds bounds = own_;
  Values left;
  for (const End& end : ends_) {
    addTo(bounds[end.node], end.moved.data());
    size += std::max(std::ranges::max(end.moved), -std::ranges::min(end.moved));
  }
  for (Values& values : bounds) {
    const double least = lowerToZero(values);
    sum += least;
    size += std::abs(least);
  }
  for (int end = 0; end < ends_.size(); ++end) {
    pull(end, left);
    addTo(left, ends_[end].moved.data(), -1);
    const double least = lowerToZero(left);
    if (end % 2 == 0) sum += least;
    size += std::abs(least);
    addTo(bounds[ends_[end].node], left.data());
  }
  const double bound = sum - refund - roundingOf(size, problem_.terms.size() + own_.size());
  for (Values& values : bounds) {
    for (double& value : values) value += bound;
  }
  return {std::move(bounds), bound};
}

}  // namespace partita::solver
