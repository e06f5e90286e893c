#include "strategy/solver/ties.h"

#include <algorithm>
#include <numeric>

namespace partita::solver {
namespace {

class Ties {
 public:
  explicit Ties(const Problem& problem) : problem_(problem) {
    std::vector<bool> forbids;
    forbids.reserve(problem.tables.size());
    for (const Table& table : problem.tables)
      forbids.push_back(std::ranges::max(table.costs) == kInfinite);
    for (const Term& term : problem.terms) {
      if (forbids[term.table]) strict_.push_back(&term);
    }
    for (int count : problem.choiceCounts) {
      Choices& all = allowed_.emplace_back(count);
      std::iota(all.begin(), all.end(), 0);
    }
  }

  std::optional<Part> join() {
    if (strict_.empty()) return std::nullopt;
    while (dropUnsupported()) std::ranges::reverse(strict_);
    if (std::ranges::any_of(allowed_, &Choices::empty)) return std::nullopt;
    return partOf(problem_, images(), -1);
  }

 private:
  // The choices of the term's other node that may go with this one.
  auto partnerTest(const Term& term, int node, int choice) const {
    const Cost* costs = problem_.tables[term.table].costs.data();
    const size_t width = problem_.choiceCounts[term.second];
    return [=, isFirst = node == term.first](int other) {
      return costs[isFirst ? choice * width + other : other * width + choice] < kInfinite;
    };
  }
  static int otherOf(const Term& term, int node) { return term.first + term.second - node; }

  bool dropUnsupported() {
    size_t dropped = 0;
    for (const Term* term : strict_) {
      if (term->second < 0) {
        dropped += std::erase_if(allowed_[term->first], [&](int choice) {
          return problem_.tables[term->table].costs[choice] == kInfinite;
        });
        continue;
      }
      for (int node : {term->first, term->second}) {
        dropped += std::erase_if(allowed_[node], [&](int choice) {
          return std::ranges::none_of(allowed_[otherOf(*term, node)],
                                      partnerTest(*term, node, choice));
        });
      }
    }
    return dropped > 0;
  }

  bool pairsOff(const Term& term) const {
    const Choices& partners = allowed_[term.second];
    return partners.size() > 1 && partners.size() == allowed_[term.first].size() &&
           std::ranges::all_of(allowed_[term.first], [&](int choice) {
             return std::ranges::count_if(partners, partnerTest(term, term.first, choice)) == 1;
           });
  }

  std::vector<Image> images() const {
    std::vector<std::vector<const Term*>> tiesOf(allowed_.size());
    for (const Term* term : strict_) {
      if (term->second < 0 || !pairsOff(*term)) continue;
      for (int node : {term->first, term->second}) tiesOf[node].push_back(term);
    }
    std::vector<Image> images(allowed_.size());
    int leaders = 0;
    for (int leader = 0; leader < images.size(); ++leader) {
      if (!images[leader].choices.empty()) continue;
      images[leader] = {allowed_[leader].size() > 1 ? leaders++ : -1, allowed_[leader]};
      for (std::vector<int> reached{leader}; !reached.empty();) {
        const int node = reached.back();
        reached.pop_back();
        for (const Term* term : tiesOf[node]) {
          const int other = otherOf(*term, node);
          if (!images[other].choices.empty()) continue;
          images[other].node = images[leader].node;
          for (int choice : images[node].choices) {
            images[other].choices.push_back(
                *std::ranges::find_if(allowed_[other], partnerTest(*term, node, choice)));
          }
          reached.push_back(other);
        }
      }
    }
    return images;
  }

  const Problem& problem_;
  std::vector<const Term*> strict_;  // Terms with a forbidden entry.
  std::vector<Choices> allowed_;
};

}  // namespace

std::optional<Part> withTiesJoined(const Problem& problem) { return Ties(problem).join(); }

}  // namespace partita::solver
