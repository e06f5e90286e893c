// --random-strategy.

#include <random>

#include "passes/plan/constraints/context_attention.h"
#include "passes/plan/constraints/expert_splits.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

// One axis in this many splits nothing.
constexpr size_t kIdleOdds = 5;
// In one expert layer of this many, each op draws for itself.
constexpr size_t kApartOdds = 4;

// The standard fixes the engine's numbers, but not those of its distributions or of std::shuffle.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  size_t below(size_t limit) { return engine_() % limit; }

 private:
  std::mt19937_64 engine_;
};

ir::Strategy draw(const OpFacts& op, Axes axes, Dice& dice) {
  ir::Factors factors = ir::firstFactors(op.rule.sizes.size());
  std::erase_if(factors,
                [&](int factor) { return !op.canSplit(factor) || op.rule.sizes[factor] == 1; });
  ir::Strategy strategy(op.rule.sizes.size());
  while (!axes.empty() && !factors.empty()) {
    const auto axis = axes.begin() + dice.below(axes.size());
    if (dice.below(kIdleOdds) > 0) strategy[factors[dice.below(factors.size())]].push_back(*axis);
    axes.erase(axis);
  }
  return strategy;
}

ExpertSplit drawSplit(const Decisions& decisions, const ExpertLayer& layer, Dice& dice) {
  Axes axes = decisions.mesh.allAxes();
  for (size_t left = axes.size(); left > 1; --left)
    std::swap(axes[left - 1], axes[dice.below(left)]);
  ExpertSplit split;
  std::vector<int> classes = ir::joined(layer.tokens, layer.inner);
  if (decisions.expertWays && !layer.experts.empty()) {
    addAxes(decisions.graph, decisions.mesh, layer.experts,
            takeAxes(decisions.mesh, axes, *decisions.expertWays), split);
  } else {
    // The experts are as likely as the tokens.
    for (size_t turn = 0; turn < layer.tokens.size(); ++turn)
      llvm::append_range(classes, layer.experts);
  }
  for (const int axis : axes) {
    if (!classes.empty() && dice.below(kIdleOdds) > 0)
      split[classes[dice.below(classes.size())]].push_back(axis);
  }
  return split;
}

void drawExpertLayers(Dice dice, Decisions& decisions) {
  for (const ExpertLayer& layer : decisions.graph.expertLayers) {
    const ExpertSplit split = drawSplit(decisions, layer, dice);
    if (dice.below(kApartOdds) == 0 && !decisions.expertWays) continue;
    for (const int op : layer.ops) {
      if (!decisions.ops[op].isOpen()) continue;
      decisions.ops[op] =
          Decision::byAxes(strategyUnder(split, decisions.graph.ops[op]), Source::Search);
    }
  }
}

}  // namespace

void drawStrategies(uint64_t seed, Decisions& decisions) {
  Dice dice(seed), tosses(~seed);
  drawExpertLayers(Dice(~seed / 2), decisions);
  for (auto [op, decision] : llvm::zip(decisions.graph.ops, decisions.ops)) {
    // Drawn for every op, so that pinning one leaves the others as they were.
    ir::Strategy strategy = draw(op, decisions.mesh.allAxes(), dice);
    std::optional<ir::Strategy> ring = ringFor(decisions.graph, op, strategy);
    if (ring && tosses.below(2) == 0) strategy = *std::move(ring);
    if (decision.isOpen()) decision = Decision::byAxes(std::move(strategy), Source::Search);
  }
  decisions.optimizerSeed = dice.below(std::numeric_limits<size_t>::max());
}

}  // namespace partita::passes
