#include "strategy/solver/sweep.h"

#include <map>
#include <span>
#include <tuple>

namespace partita::solver {
namespace {

constexpr size_t kMostFinalists = 16;
// Looking for what dominates a partial point only saves work, so the look is kept short.
constexpr size_t kMostComparisons = 48;
constexpr double kStepsOfPartial = 120;

class Sweep {
 public:
  Sweep(const Problem& problem, const EliminationOrder& ordering,
        const std::vector<const Elimination*>& guides, const std::vector<Watch>& watches,
        const SweepGoal& goal, Effort& effort)
      : problem_(problem),
        ordering_(ordering),
        guides_(guides),
        watches_(watches),
        goal_(goal),
        effort_(effort),
        choices_(problem.choiceCounts.size()),
        unsettled_(problem.choiceCounts.size()) {}

  SweepResult run() {
    const std::vector<const EliminationOrder::Bucket*> order = choosingOrder(ordering_);
    start();
    for (size_t level = 0; level < order.size() && !now_.partials.empty(); ++level) {
      if (effort_.isSpent()) return {.isComplete = false};
      grain_ = (goal_.tolerance - lost_) / static_cast<double>(order.size() - level);
      choose(*order[level]);
    }
    std::ranges::sort(now_.partials, {}, [](const Partial& p) { return std::pair(p.cost, p.id); });
    for (const Partial& partial : now_.partials) {
      leastDropped_ = std::min(leastDropped_, partial.cost);
      if (result_.finalists.size() == kMostFinalists) break;
      int link = partial.link;
      for (auto bucket = order.rbegin(); bucket != order.rend(); ++bucket)
        std::tie(link, choices_[(*bucket)->node]) = trail_[link];
      result_.finalists.push_back(choices_);
    }
    result_.bound = leastDropped_ - lost_;
    return std::move(result_);
  }

 private:
  struct Partial {
    Cost cost = 0;
    double bound = 0;
    int front = 0;
    int link = 0;  // Into the trail.
    int choice = 0;
    size_t id = 0;  // Where its measures start.
  };
  // A partial point's measures are the least bytes that each watch can end with, then each guide's
  // bound.
  struct Level {
    std::vector<int> open;  // Chosen nodes that share a term with one that is not.
    std::vector<Choices> fronts;
    std::vector<Partial> partials;
    std::vector<double> measures;
  };

  size_t stride() const { return watches_.size() + guides_.size(); }

  void start() {
    for (const Table& table : problem_.tables) ranges_.push_back(std::ranges::minmax(table.bytes));
    now_ = {{}, {{}}, {{}}, std::vector<double>(watches_.size())};
    for (const Watch& watch : watches_)
      limits_.push_back(static_cast<double>(goal_.memoryLimit) * watch.size());
    safe_ = limits_;
    for (size_t index = 0; index < problem_.terms.size(); ++index) {
      const Term& term = problem_.terms[index];
      const auto [least, most] = ranges_[term.table];
      for (size_t at = 0; at < watches_.size(); ++at) {
        now_.measures[at] += static_cast<double>(least) * watches_[at].overlap(term);
        safe_[at] -= static_cast<double>(most - least) * watches_[at].overlap(term);
      }
      for (int node : ordering_.scopes[index]) ++unsettled_[node];
      if (ordering_.scopes[index].empty()) now_.partials[0].cost += problem_.costOf(term, choices_);
    }
    for (size_t at = 0; at < watches_.size(); ++at) {
      // Sums over many moments can be too large to be exact.
      const double size = limits_[at] + std::abs(safe_[at]);
      if (size > 0x1p51) limits_[at] += roundingOf(size, problem_.terms.size());
      if (now_.measures[at] > limits_[at]) now_.partials.clear();
    }
    const double rounding = roundingOf(goal_.costToBeat, ordering_.scopes.size());
    for (const Elimination* guide : guides_)
      now_.measures.push_back(guide->boundWithin(goal_.memoryLimit) - rounding);
    effort_.spend(static_cast<double>(problem_.terms.size() * (20 + 2 * watches_.size())));
  }

  void choose(const EliminationOrder::Bucket& bucket) {
    settleTermsOf(bucket);
    next_.open = now_.open;
    next_.open.push_back(bucket.node);
    std::erase_if(next_.open, [&](int node) { return unsettled_[node] == 0; });
    next_.fronts.clear();
    next_.partials.clear();
    next_.measures.clear();
    frontIds_.clear();
    // Costs are whole, so a bound within 1 of the cost to beat cannot beat it.
    ceiling_ = std::nextafter(goal_.costToBeat - 1, kInfinite);
    for (auto first = now_.partials.begin(), last = first; first != now_.partials.end();
         first = last) {
      while (last != now_.partials.end() && last->front == first->front) ++last;
      extend(bucket, {first, last});
    }
    dropDominated();
    if (keepMostPromising(goal_.width)) sortByFront();
    for (Partial& partial : next_.partials) {
      trail_.emplace_back(partial.link, partial.choice);
      partial.link = static_cast<int>(trail_.size()) - 1;
    }
    std::swap(now_, next_);
  }

  // A bucket's node is the last of its terms' nodes to be chosen.
  void settleTermsOf(const EliminationOrder::Bucket& bucket) {
    terms_.clear();
    for (const EliminationOrder::Merge& merge : bucket.merges) {
      for (size_t input : merge.inputs) {
        if (input >= problem_.terms.size()) continue;
        const Term& term = *terms_.emplace_back(&problem_.terms[input]);
        for (int node : ordering_.scopes[input]) --unsettled_[node];
        const auto [least, most] = ranges_[term.table];
        for (size_t at = 0; at < watches_.size(); ++at)
          safe_[at] += static_cast<double>(most - least) * watches_[at].overlap(term);
      }
    }
  }

  void extend(const EliminationOrder::Bucket& bucket, std::span<const Partial> front) {
    for (size_t at = 0; at < now_.open.size(); ++at)
      choices_[now_.open[at]] = now_.fronts[front[0].front][at];
    regrets_.resize(guides_.size());
    for (size_t at = 0; at < guides_.size(); ++at)
      guides_[at]->regrets(bucket, choices_, regrets_[at]);
    const int count = problem_.choiceCounts[bucket.node];
    effort_.spend(static_cast<double>(guides_.size() * (60 + count * (4 + front.size()))));
    for (int choice = 0; choice < count; ++choice) {
      choices_[bucket.node] = choice;
      int nextFront = -1;
      for (const Partial& partial : front) {
        const double* bounds = now_.measures.data() + partial.id + watches_.size();
        double bound = 0;
        for (size_t at = 0; at < guides_.size() && bound < ceiling_; ++at)
          bound = std::max(bound, bounds[at] + regrets_[at][choice]);
        if (bound >= ceiling_) {
          leastDropped_ = std::min(leastDropped_, std::ceil(bound));
          continue;
        }
        if (nextFront < 0) nextFront = enterFront();
        add({partial.cost + addedCost_, bound, nextFront, partial.link, choice}, partial);
      }
    }
    if (next_.partials.size() > 16 * goal_.width) {
      dropDominated();
      keepMostPromising(4 * goal_.width);
    }
  }

  // Also works out what the newest choice adds.
  int enterFront() {
    addedCost_ = 0;
    addedBytes_.assign(watches_.size(), 0);
    for (const Term* term : terms_) {
      addedCost_ += problem_.costOf(*term, choices_);
      const auto bytes =
          static_cast<double>(problem_.bytesOf(*term, choices_) - ranges_[term->table].min);
      for (size_t at = 0; bytes > 0 && at < watches_.size(); ++at)
        addedBytes_[at] += bytes * watches_[at].overlap(*term);
    }
    Choices key;
    key.reserve(next_.open.size());
    for (int node : next_.open) key.push_back(choices_[node]);
    const auto [known, isNew] = frontIds_.try_emplace(key, next_.fronts.size());
    effort_.spend(static_cast<double>(200 + 4 * key.size()));
    if (isNew) next_.fronts.push_back(std::move(key));
    return known->second;
  }

  void add(Partial partial, const Partial& parent) {
    const double* before = now_.measures.data() + parent.id;
    for (size_t at = 0; at < watches_.size(); ++at) {
      if (before[at] + addedBytes_[at] > limits_[at]) return;
    }
    partial.id = next_.measures.size();
    // Below what is safe whatever comes, fewer bytes are no better.
    for (size_t at = 0; at < watches_.size(); ++at)
      next_.measures.push_back(std::max(before[at] + addedBytes_[at], safe_[at]));
    for (size_t at = 0; at < guides_.size(); ++at)
      next_.measures.push_back(before[watches_.size() + at] + regrets_[at][partial.choice]);
    next_.partials.push_back(partial);
    effort_.spend(kStepsOfPartial + static_cast<double>(4 * stride()));
  }

  std::span<const double> bytesOf(const Partial& partial) const {
    return {next_.measures.data() + partial.id, watches_.size()};
  }

  // Costs within one grain count as equal, and then the leaner comes first.
  void sortByFront() {
    const double scale = 1 / std::max(grain_, 1.0);
    std::ranges::sort(next_.partials, [&](const Partial& a, const Partial& b) {
      if (a.front != b.front) return a.front < b.front;
      const auto stepOf = [&](const Partial& p) { return static_cast<int64_t>(p.cost * scale); };
      if (stepOf(a) != stepOf(b)) return stepOf(a) < stepOf(b);
      const auto [ofA, ofB] = std::ranges::mismatch(bytesOf(a), bytesOf(b));
      if (ofA != bytesOf(a).end()) return *ofA < *ofB;
      return std::pair(a.cost, a.id) < std::pair(b.cost, b.id);
    });
  }

  void dropDominated() {
    sortByFront();
    std::vector<Partial>& partials = next_.partials;
    size_t kept = 0;
    double lost = 0;
    for (const Partial& partial : partials) {
      const Partial* better = nullptr;
      for (size_t back = 1; !better && back <= std::min(kept, kMostComparisons); ++back) {
        const Partial& other = partials[kept - back];
        if (other.front != partial.front) break;
        if (std::ranges::equal(bytesOf(other), bytesOf(partial), std::less_equal()))
          better = &other;
        if (watches_.size() <= 1) break;
      }
      if (better) {
        lost = std::max(lost, better->cost - partial.cost);
      } else {
        partials[kept++] = partial;
      }
    }
    partials.resize(kept);
    lost_ += lost;
  }

  bool keepMostPromising(size_t count) {
    std::vector<Partial>& partials = next_.partials;
    if (partials.size() <= count) return false;
    std::ranges::nth_element(partials, partials.begin() + static_cast<ptrdiff_t>(count), {},
                             [](const Partial& p) { return std::pair(p.bound, p.id); });
    ceiling_ = std::min(ceiling_, partials[count].bound);
    leastDropped_ = std::min(leastDropped_, std::ceil(ceiling_));
    partials.resize(count);
    result_.isComplete = false;
    return true;
  }

  const Problem& problem_;
  const EliminationOrder& ordering_;
  const std::vector<const Elimination*>& guides_;
  const std::vector<Watch>& watches_;
  const SweepGoal& goal_;
  Effort& effort_;
  std::vector<std::ranges::minmax_result<int64_t>> ranges_;  // Of each table's bytes.
  std::vector<double> limits_, safe_;                        // One a watch.
  Choices choices_;
  std::vector<int> unsettled_;              // For each node, how many of its terms are.
  std::vector<std::pair<int, int>> trail_;  // The link before, and a choice.
  Level now_, next_;
  double leastDropped_ = kInfinite;
  double lost_ = 0;
  SweepResult result_;

  // Of the node that is being chosen.
  std::vector<const Term*> terms_;
  std::map<Choices, int> frontIds_;
  std::vector<std::vector<double>> regrets_;
  std::vector<double> addedBytes_;
  Cost addedCost_ = 0;
  double ceiling_ = 0;
  double grain_ = 0;
};

}  // namespace

SweepResult sweep(const Problem& problem, const EliminationOrder& ordering,
                  const std::vector<const Elimination*>& guides, const std::vector<Watch>& watches,
                  const SweepGoal& goal, Effort& effort) {
  return Sweep(problem, ordering, guides, watches, goal, effort).run();
}

}  // namespace partita::solver
