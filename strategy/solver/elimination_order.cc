#include "strategy/solver/elimination_order.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <queue>
#include <utility>

namespace partita::solver {
namespace {

// 0 if the node is not in the scope.
size_t strideOf(const Problem& problem, const Scope& scope, int node) {
  size_t stride = 1;
  for (auto other = scope.rbegin(); other != scope.rend(); ++other) {
    if (*other == node) return stride;
    stride *= problem.choiceCounts[*other];
  }
  return 0;
}

// Always eliminates the node that leaves the smallest message.
class Orderer {
 public:
  Orderer(const Problem& problem, double mergeLimit)
      : problem_(problem),
        mergeLimit_(mergeLimit),
        functionsOf_(problem.choiceCounts.size()),
        weights_(problem.choiceCounts.size()) {}

  EliminationOrder run(const std::vector<int>& order) {
    ordering_.scopes.reserve(problem_.terms.size() + functionsOf_.size());
    for (const Term& term : problem_.terms) {
      Scope scope;
      scope.reserve(2);
      for (int node : {term.first, term.second}) {
        if (node >= 0 && problem_.choiceCounts[node] > 1) scope.push_back(node);
      }
      std::ranges::sort(scope);
      add(std::move(scope));
    }
    for (int node : order) {
      if (!functionsOf_[node].empty()) eliminate(node);
    }
    for (size_t node = 0; node < functionsOf_.size(); ++node) {
      if (!functionsOf_[node].empty()) reweigh(node);
    }
    Scope touched;
    while (!queue_.empty()) {
      const auto [weight, node] = queue_.top();
      queue_.pop();
      if (weight != weights_[node] || functionsOf_[node].empty()) continue;
      touched = neighbourhoodOf(node);
      eliminate(node);
      for (int other : touched) {
        if (other != node) reweigh(other);
      }
    }
    orderScopes();
    findPatterns();
    return std::move(ordering_);
  }

 private:
  double sizeOf(const Scope& scope) const {
    double size = 1;
    for (int node : scope) size *= problem_.choiceCounts[node];
    return size;
  }

  int add(Scope scope) {
    const int function = static_cast<int>(ordering_.scopes.size());
    for (int node : scope) functionsOf_[node].push_back(function);
    ordering_.scopes.push_back(std::move(scope));
    return function;
  }

  // Valid until the next call.
  const Scope& neighbourhoodOf(int node) {
    Scope& all = neighbourhood_;
    all.clear();
    for (int function : functionsOf_[node]) {
      const Scope& scope = ordering_.scopes[function];
      all.insert(all.end(), scope.begin(), scope.end());
    }
    std::ranges::sort(all);
    all.erase(std::unique(all.begin(), all.end()), all.end());
    return all;
  }

  void reweigh(int node) {
    const double weight = sizeOf(neighbourhoodOf(node)) / problem_.choiceCounts[node];
    if (std::exchange(weights_[node], weight) != weight) queue_.emplace(weight, node);
  }

  // Adds the scope to the first that can take it, or else after the last. Until the order is known,
  // scopes are ascending.
  size_t placeAmong(std::vector<Scope>& visited, const Scope& scope) {
    for (size_t at = 0; at < visited.size(); ++at) {
      united_.clear();
      std::ranges::set_union(visited[at], scope, std::back_inserter(united_));
      if (united_.size() > visited[at].size() && sizeOf(united_) > mergeLimit_) continue;
      visited[at] = united_;
      return at;
    }
    visited.push_back(scope);
    return visited.size() - 1;
  }

  void eliminate(int node) {
    std::vector<int> functions = functionsOf_[node];
    std::ranges::sort(functions, {}, [&](int function) {
      return std::pair(-std::ssize(ordering_.scopes[function]), function);
    });
    EliminationOrder::Bucket bucket{node};
    std::vector<Scope> visited;
    for (int function : functions) {
      const Scope& scope = ordering_.scopes[function];
      for (int other : scope) std::erase(functionsOf_[other], function);
      const size_t at = placeAmong(visited, scope);
      bucket.merges.resize(visited.size());
      bucket.merges[at].inputs.push_back(function);
    }
    for (size_t at = 0; at < visited.size(); ++at) {
      ordering_.work += sizeOf(visited[at]);
      std::erase(visited[at], node);
      bucket.merges[at].message = add(std::move(visited[at]));
    }
    ordering_.isExact &= bucket.merges.size() <= 1;
    ordering_.buckets.push_back(std::move(bucket));
  }

  // The next node to go is then the one that varies fastest in memory.
  void orderScopes() {
    std::vector<size_t> turns(functionsOf_.size());
    for (size_t turn = 0; turn < ordering_.buckets.size(); ++turn) {
      turns[ordering_.buckets[turn].node] = turn;
    }
    for (Scope& scope : ordering_.scopes) {
      std::ranges::sort(scope, std::greater(), [&](int node) { return turns[node]; });
    }
  }

  void findPatterns() {
    std::map<EliminationOrder::Pattern, int> known;
    EliminationOrder::Pattern pattern;
    for (EliminationOrder::Bucket& bucket : ordering_.buckets) {
      for (EliminationOrder::Merge& merge : bucket.merges) {
        pattern.width = problem_.choiceCounts[bucket.node];
        pattern.counts.clear();
        pattern.strides.clear();
        for (int node : ordering_.scopes[merge.message]) {
          pattern.counts.push_back(problem_.choiceCounts[node]);
          for (int input : merge.inputs)
            pattern.strides.push_back(strideOf(problem_, ordering_.scopes[input], node));
        }
        if (pattern.counts.empty()) {
          pattern.counts.push_back(1);
          pattern.strides.resize(merge.inputs.size());
        }
        merge.pattern = known.try_emplace(pattern, known.size()).first->second;
      }
    }
    ordering_.patterns.resize(known.size());
    while (!known.empty()) {
      auto entry = known.extract(known.begin());
      ordering_.patterns[entry.mapped()] = std::move(entry.key());
    }
  }

  const Problem& problem_;
  double mergeLimit_;
  std::vector<std::vector<int>> functionsOf_;
  std::vector<double> weights_;
  using Weighed = std::pair<double, int>;
  std::priority_queue<Weighed, std::vector<Weighed>, std::greater<>> queue_;  // Some are stale.
  Scope neighbourhood_, united_;
  EliminationOrder ordering_;
};

}  // namespace

EliminationOrder orderingFor(const Problem& problem, double mergeLimit,
                             const std::vector<int>& order) {
  return Orderer(problem, mergeLimit).run(order);
}

std::vector<const EliminationOrder::Bucket*> choosingOrder(const EliminationOrder& ordering) {
  std::vector<const EliminationOrder::Bucket*> order;
  if (!ordering.isExact) {
    for (auto bucket = ordering.buckets.rbegin(); bucket != ordering.buckets.rend(); ++bucket)
      order.push_back(&*bucket);
    return order;
  }
  // Messages join the buckets into trees. These are walked depth first, small branches first.
  struct Branch {
    size_t size = 0;
    const EliminationOrder::Bucket* bucket = nullptr;
    auto operator<=>(const Branch&) const = default;
  };
  std::vector<Branch> senders(ordering.scopes.size());
  std::vector<Branch> waiting;
  for (const EliminationOrder::Bucket& bucket : ordering.buckets) {
    const EliminationOrder::Merge& merge = bucket.merges.front();
    Branch branch{1, &bucket};
    for (int input : merge.inputs) branch.size += senders[input].size;
    senders[merge.message] = branch;
    if (ordering.scopes[merge.message].empty()) waiting.push_back(branch);
  }
  while (!waiting.empty()) {
    order.push_back(waiting.back().bucket);
    waiting.pop_back();
    const auto others = std::ssize(waiting);
    for (int input : order.back()->merges.front().inputs) {
      if (senders[input].bucket) waiting.push_back(senders[input]);
    }
    std::sort(waiting.begin() + others, waiting.end(), std::greater());
  }
  return order;
}

}  // namespace partita::solver
