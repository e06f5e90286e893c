#include "strategy/solver/anytime.h"

#include <numeric>

#include "strategy/solver/moment_prices.h"
#include "strategy/solver/neighbourhood.h"
#include "strategy/solver/priced_search.h"
#include "strategy/solver/pruning.h"

namespace partita::solver {
namespace {

constexpr int kFirstPasses = 64;
constexpr int kMostPasses = 512;
constexpr int kPassesOfBound = 8;
// Prices move briskly at the start of each turn of passes, and settle towards its end.
constexpr double kFirstPace = 0.3;
constexpr double kSlowing = 10;
// Neighbourhoods free 32 to 8,192 nodes, with merges of 2^10 to 2^17 combinations.
constexpr size_t kFewestNodes = 32;
constexpr int kNodeDoublings = 9;
constexpr int kFewestMergeBits = 10;
constexpr int kMergeDoublings = 8;
constexpr size_t kLeastPatience = 48;
constexpr size_t kMostStarts = 64;
constexpr double kLocalGap = 1e-5;
constexpr int kLocalPricingRounds = 12;
constexpr double kLocalSweepSteps = 1e7;
// With fewer, setting up would take most of them.
constexpr double kLeastStepsOfEntry = 64;
constexpr double kStepsOfTerm = 150;

size_t choicesOf(const Problem& problem) {
  return std::accumulate(problem.choiceCounts.begin(), problem.choiceCounts.end(), size_t{0});
}

// Works on a core of the problem, which holds the best point and all that may beat it.
class Anytime {
 public:
  Anytime(const Problem& whole, Standing& standing, Effort& effort)
      : whole_(whole),
        standing_(standing),
        effort_(effort),
        best_(standing.best()),
        prices_(whole.moments, standing.limit()),
        random_(whole.terms.size()) {}

  void run() {
    for (int passes = kFirstPasses; !isOver(); passes = std::min(2 * passes, kMostPasses)) {
      shrinkCore();
      Effort passing = effort_.share(effort_.left() / 2);
      passMessages(passes, passing);
      shrinkCore();
      Effort exploring = effort_.share(2 * passing.spent());
      explore(exploring);
    }
  }

 private:
  bool isOver() const { return standing_.isSettled() || effort_.isSpent(); }
  const Problem& core() const { return core_.images.empty() ? whole_ : core_.problem; }

  void offer(const Point& point) {
    if (!standing_.fits(point) || point.cost >= best_.cost) return;
    walk_ = best_ = point;
    fruitless_ = 0;
    standing_.offer(evaluate(whole_, core_.lifted(point.choices)));
    effort_.spend(20.0 * static_cast<double>(whole_.terms.size()));
  }

  // What is outside the core costs at least as much as the cost to beat.
  void raiseBound(double bound) { standing_.raiseBound(std::min(bound, standing_.costToBeat())); }

  void shrinkCore() {
    std::vector<Choices> promising =
        promisingChoices(core(), standing_.limit(), bounds_, standing_.costToBeat(), best_.choices);
    size_t count = 0;
    for (const Choices& choices : promising) count += choices.size();
    effort_.spend(100.0 * static_cast<double>(choicesOf(core())));
    // The messages start afresh, so it must be worth it.
    if (messages_ && count > choicesOf(core()) * 9 / 10) return;
    Part part = partOf(core(), imagesWithin(std::move(promising)), standing_.limit());
    starts_.clear();
    walk_ = best_ = evaluate(part.problem, part.lowered(best_.choices));
    prices_.carryInto(part);
    ChoiceBounds bounds(best_.choices.size(), {0});
    for (size_t node = 0; node < bounds_.size(); ++node) {
      const Image& image = part.images[node];
      if (image.node < 0) continue;
      bounds[image.node].clear();
      for (int choice : image.choices) bounds[image.node].push_back(bounds_[node][choice]);
    }
    if (!bounds_.empty()) bounds_ = std::move(bounds);
    core_ = core_.images.empty() ? std::move(part) : core_.narrowedTo(std::move(part));
    messages_.emplace(core(), best_.cost);
    effort_.spend(8 * messages_->stepsOfPass());
  }

  void keepStart(const Choices& choices) {
    if (starts_.size() < kMostStarts) {
      starts_.push_back(choices);
    } else {
      starts_[random_() % kMostStarts] = choices;
    }
  }

  void passMessages(int passes, Effort& effort) {
    double highest = -kInfinite;
    for (int pass = 1; !standing_.isSettled(); ++pass) {
      messages_->reprice(prices_.ofTerms(core()));
      const Point point = evaluate(core(), messages_->pass());
      effort.spend(messages_->stepsOfPass());
      offer(point);
      if (standing_.fits(point)) keepStart(point.choices);
      const bool isLast = pass == passes || effort.isSpent();
      if (isLast || pass % kPassesOfBound == 0) {
        auto [bounds, bound] = messages_->boundsWithin(standing_.limit());
        effort.spend(messages_->stepsOfPass());
        raiseBound(bound);
        if (bound > highest) bounds_ = std::move(bounds);
        highest = std::max(highest, bound);
      }
      if (isLast) return;
      const double done = static_cast<double>(pass) / passes;
      prices_.follow(point, best_.cost, kFirstPace / (1 + kSlowing * done * done));
    }
  }

  // A walk that has long found nothing is at a local optimum, and a new one starts elsewhere.
  void explore(Effort& effort) {
    if (isOver()) return;
    Neighbourhoods neighbourhoods(core(), bounds_, random_);
    const size_t patience = kLeastPatience + 2 * core().choiceCounts.size() / kFewestNodes;
    while (!effort.isSpent() && !standing_.isSettled()) {
      if (++fruitless_ > patience && !starts_.empty()) {
        std::swap(starts_[random_() % starts_.size()], starts_.back());
        walk_ = evaluate(core(), std::move(starts_.back()));
        starts_.pop_back();
        fruitless_ = 0;
      }
      const Neighbourhoods::Size size{
          kFewestNodes << (random_() % kNodeDoublings),
          kFewestMergeBits + static_cast<int>(random_() % kMergeDoublings)};
      step(neighbourhoods.draw(walk_.choices, size, standing_.limit()), effort);
    }
  }

  void step(const Neighbourhood& neighbourhood, Effort& effort) {
    const auto& [part, order] = neighbourhood;
    const EliminationOrder ordering = orderingFor(part.problem, kInfinite, order);
    effort.spend(kStepsOfTerm *
                 static_cast<double>(core().terms.size() + 10 * part.problem.terms.size()));
    Standing local({.memoryLimit = standing_.limit(), .gap = kLocalGap});
    local.offer(evaluate(part.problem, part.lowered(walk_.choices)));
    PricedSearch search(part.problem, ordering, local);
    Effort pricing = effort.share(0);
    search.findCheapest(pricing);
    search.priceMemory(kLocalPricingRounds, pricing);
    Effort sweeping = effort.share(kLocalSweepSteps);
    search.closeGap(sweeping);
    if (local.best().cost < walk_.cost) {
      fruitless_ = 0;
      walk_ = evaluate(core(), part.lifted(local.best().choices));
      offer(walk_);
    }
    if (choicesOf(part.problem) == choicesOf(core())) raiseBound(local.bound());
  }

  const Problem& whole_;
  Standing& standing_;
  Effort& effort_;
  Part core_;
  // What follows is in the core's terms.
  Point best_;
  Point walk_;                   // The centre of the next neighbourhood.
  size_t fruitless_ = 0;         // Neighbourhoods since the walk last moved.
  std::vector<Choices> starts_;  // From message passing. They fit.
  ChoiceBounds bounds_;
  MomentPrices prices_;
  std::optional<Messages> messages_;
  std::mt19937 random_;
};

}  // namespace

void improveAnytime(const Problem& problem, Standing& standing, Effort& effort) {
  if (effort.left() > kLeastStepsOfEntry * entriesOf(problem))
    Anytime(problem, standing, effort).run();
}

}  // namespace partita::solver
