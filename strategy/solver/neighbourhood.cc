#include "strategy/solver/neighbourhood.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <queue>

namespace partita::solver {
namespace {

constexpr int kUnitsOfBit = 8;

// The logarithm, in whole units so that every machine agrees.
int unitsOf(int count) {
  const int bits = std::bit_width(static_cast<unsigned>(count)) - 1;
  return bits * kUnitsOfBit + ((count * kUnitsOfBit) >> bits) - kUnitsOfBit;
}

// Plays an elimination through. Whenever even the smallest merge is too large, one of its nodes
// loses choices.
class Narrowing {
 public:
  Narrowing(const std::vector<std::vector<int>>& neighbours, std::vector<int>& counts,
            std::mt19937& random)
      : counts_(counts), random_(random), links_(counts.size()), weights_(counts.size()) {
    for (int node = 0; node < counts.size(); ++node) {
      if (counts[node] == 1) continue;
      for (int other : neighbours[node]) {
        if (counts[other] == 1) continue;
        links_[node].push_back(other);
        weights_[node] += unitsOf(counts[other]);
      }
      queue_.emplace(-weights_[node], node);
    }
  }

  std::vector<int> order(int mergeBits) {
    std::vector<int> order;
    std::vector<bool> isGone(counts_.size());
    const bool isGentle = random_() % 2 == 0;
    while (!queue_.empty()) {
      const auto [weight, node] = queue_.top();
      if (isGone[node] || counts_[node] == 1 || -weight != weights_[node]) {
        queue_.pop();
      } else if (links_[node].empty() ||
                 weights_[node] + unitsOf(counts_[node]) <= mergeBits * kUnitsOfBit) {
        eliminate(node);
        isGone[node] = true;
        order.push_back(node);
      } else {
        const int victim = victimAround(node);
        shrink(victim, isGentle || random_() % 4 == 0 ? (counts_[victim] + 1) / 2 : 1);
      }
    }
    return order;
  }

 private:
  // Nodes with many links and choices are likelier.
  int victimAround(int node) {
    const auto scoreOf = [&](int other) {
      return links_[other].size() * unitsOf(counts_[other]) * (1 + random_() % 16);
    };
    std::pair worst(scoreOf(node), node);
    for (int other : links_[node]) worst = std::max(worst, std::pair(scoreOf(other), other));
    return worst.second;
  }

  void shrink(int node, int count) {
    const int saved = unitsOf(counts_[node]) - unitsOf(count);
    counts_[node] = count;
    for (int other : links_[node]) {
      if (count == 1) std::erase(links_[other], node);
      queue_.emplace(-(weights_[other] -= saved), other);
    }
  }

  void eliminate(int node) {
    for (int near : links_[node]) {
      std::vector<int>& links = links_[near];
      links.erase(std::ranges::lower_bound(links, node));
      weights_[near] -= unitsOf(counts_[node]);
      for (int other : links_[node]) {
        const auto place = std::ranges::lower_bound(links, other);
        if (other == near || (place != links.end() && *place == other)) continue;
        links.insert(place, other);
        weights_[near] += unitsOf(counts_[other]);
      }
      queue_.emplace(-weights_[near], near);
    }
  }

  std::vector<int>& counts_;
  std::mt19937& random_;
  std::vector<std::vector<int>> links_;
  std::vector<int> weights_;  // Of the message that each node would leave.
  std::priority_queue<std::pair<int, int>> queue_;
};

}  // namespace

Neighbourhoods::Neighbourhoods(const Problem& problem, const ChoiceBounds& bounds,
                               std::mt19937& random)
    : problem_(problem),
      bounds_(bounds),
      neighbours_(problem.choiceCounts.size()),
      random_(random) {
  for (const Term& term : problem.terms) {
    if (term.second < 0) continue;
    neighbours_[term.first].push_back(term.second);
    neighbours_[term.second].push_back(term.first);
  }
  for (std::vector<int>& nodes : neighbours_) {
    std::ranges::sort(nodes);
    nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
    std::erase_if(nodes, [&](int node) { return problem.choiceCounts[node] == 1; });
  }
}

// Grows breadth first. It goes on from a node with many neighbours only now and then, or it would
// scatter over the whole graph.
std::vector<int> Neighbourhoods::freedNodes(size_t count) {
  constexpr size_t kFewNeighbours = 12;
  std::vector<int> freed;
  std::vector<bool> isFreed(neighbours_.size());
  const auto release = [&](int node) {
    if (!isFreed[node] && freed.size() < count) freed.push_back(node);
    isFreed[node] = true;
  };
  size_t seed = random_() % neighbours_.size();
  for (size_t next = 0; freed.size() < std::min(count, neighbours_.size());) {
    if (next == freed.size()) {
      release(static_cast<int>(seed++ % neighbours_.size()));
      continue;
    }
    const std::vector<int>& around = neighbours_[freed[next++]];
    if (next > 1 && random_() % (around.size() + 1) > kFewNeighbours) continue;
    for (int node : around) release(node);
  }
  return freed;
}

Neighbourhood Neighbourhoods::draw(const Choices& centre, Size size, int64_t memoryLimit) {
  std::vector<int> counts(centre.size(), 1);
  for (int node : freedNodes(size.nodes)) counts[node] = problem_.choiceCounts[node];
  std::vector<int> order = Narrowing(neighbours_, counts, random_).order(size.mergeBits);

  const unsigned noise = 1U << (random_() % 8);
  std::vector<Choices> allowed;
  for (size_t node = 0; node < centre.size(); ++node) {
    Choices& choices = allowed.emplace_back(1, centre[node]);
    if (counts[node] == 1) continue;
    std::vector<std::pair<double, int>> ranked;
    const double least = std::ranges::min(bounds_[node]);
    for (int choice = 0; choice < problem_.choiceCounts[node]; ++choice) {
      const auto scatter = static_cast<double>(1 + random_() % noise);
      if (choice != centre[node])
        ranked.emplace_back((bounds_[node][choice] - least + 1) * scatter * scatter, choice);
    }
    std::ranges::sort(ranked);
    for (int rank = 0; rank + 1 < counts[node]; ++rank) choices.push_back(ranked[rank].second);
  }
  Part part = partOf(problem_, imagesWithin(std::move(allowed)), memoryLimit);
  for (int& node : order) node = part.images[node].node;
  return {std::move(part), std::move(order)};
}

}  // namespace partita::solver
