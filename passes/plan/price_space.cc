// Turns a step's charges into the solver's terms.

#include "passes/plan/pricer.h"

namespace partita::passes {
namespace {

using ListId = Catalog::ListId;

constexpr ListId kNoList = -1;
// So much dearer that the search gathers the logits only if a pin leaves no other way.
constexpr double kGatheredLogitsPenalty = 1000;

void addEntry(solver::Table& table, const Amount& amount) {
  table.costs.push_back(amount.cost);
  table.bytes.push_back(amount.bytes);
}

}  // namespace

class Pricer::Builder {
 public:
  Builder(Pricer& pricer, const Step& step, const SearchSpace& space)
      : pricer_(pricer),
        graph_(pricer.graph_),
        catalog_(pricer.catalog_),
        step_(step),
        space_(space) {}

  PricedSpace build() {
    problem_.moments = step_.moments;
    numberNodes();
    addFixed(&MemoryUse::weights, graph_.constantBytes);
    addFixed(&MemoryUse::staging, pricer_.model_.cluster().workspaceBytes);
    for (int op = 0; op < static_cast<int>(graph_.ops.size()); ++op) {
      addKernels(op, Phase::Forward, op);
      if (step_.job) addKernels(op, Phase::Backward, step_.backwardMomentOf(op));
    }
    for (auto [value, charges] : llvm::enumerate(step_.charges)) {
      for (const Charge& charge : charges) addCharge(value, charge);
    }
    return std::move(priced_);
  }

 private:
  // As in Ends. The first and the last go with the first node, and the others with the second.
  struct Lists {
    ListId place = kNoList, other = kNoList, twin = kNoList, held = kNoList, strategy = kNoList;
  };

  // In the order that the model runs, each parameter just before its first reader.
  void numberNodes() {
    const auto addNode = [&](ListId choices) {
      problem_.choiceCounts.push_back(catalog_.list(choices).size());
      return static_cast<int>(problem_.choiceCounts.size() - 1);
    };
    priced_.valueNodes.assign(graph_.values.size(), -1);
    const auto number = [&](int value) {
      if (value == kMadeInPlace || priced_.valueNodes[value] >= 0 || graph_.values[value].mainUse)
        return;
      priced_.valueNodes[value] = addNode(space_.values[value]);
    };
    for (auto [op, strategies] : llvm::zip(graph_.ops, space_.ops)) {
      llvm::for_each(op.operands, number);
      priced_.opNodes.push_back(addNode(strategies));
      number(op.result);
    }
    llvm::for_each(llvm::seq<int>(graph_.values.size()), number);
    for (auto [value, node] : llvm::zip(graph_.values, priced_.valueNodes)) {
      if (value.mainUse) node = priced_.opNodes[value.mainUse->op];
    }
  }

  int nodeOf(const Place& place) const {
    return (place.isOfOp() ? priced_.opNodes : priced_.valueNodes)[place.index];
  }

  void addFixed(int64_t MemoryUse::* memory, int64_t bytes) {
    priced_.memories.push_back(memory);
    problem_.terms.push_back({static_cast<int>(problem_.tables.size()),
                              static_cast<int>(problem_.choiceCounts.size()), -1, 0,
                              problem_.moments});
    problem_.tables.push_back({{0}, {bytes}});
    problem_.choiceCounts.push_back(1);
  }

  // The table is that of `key_`. One of zeros needs no term.
  void add(solver::Term term, int64_t MemoryUse::* memory,
           llvm::function_ref<void(solver::Table&)> fill) {
    const auto [known, isNew] = pricer_.tables_.try_emplace(key_);
    const solver::Table& table = known->second;
    if (isNew) fill(known->second);
    const auto [used, isFirstUse] = indices_.try_emplace(&table, -1);
    if (isFirstUse && (std::ranges::max(table.costs) > 0 || std::ranges::max(table.bytes) > 0)) {
      used->second = static_cast<int>(problem_.tables.size());
      problem_.tables.push_back(table);
    }
    if (term.table = used->second; term.table < 0) return;
    priced_.memories.push_back(memory);
    problem_.terms.push_back(term);
  }

  void addKernels(int op, Phase phase, int moment) {
    key_ = {graph_.ops[op].type, space_.ops[op], static_cast<int64_t>(phase), step_.timesOf(phase),
            phase == Phase::Backward && step_.isRecomputed[op]};
    add({0, priced_.opNodes[op], -1, moment, moment + 1}, &MemoryUse::activations,
        [&](solver::Table& table) {
          for (Catalog::LayoutId strategy : catalog_.list(space_.ops[op])) {
            addEntry(table, pricer_.amountOf(step_, op, strategy, phase));
          }
        });
  }

  Lists listsOf(int value, const Charge& charge) {
    Lists lists{pricer_.layoutsAt(charge.place, space_)};
    if (charge.twin) lists.twin = pricer_.layoutsAt(*charge.twin, space_);
    if (charge.cover > 0) lists.strategy = space_.ops[charge.place.index];
    if (charge.hasSibling) {
      lists.other = lists.twin;
    } else if (charge.other) {
      lists.other = pricer_.layoutsAt(*charge.other, space_);
      if (charge.when != Charge::When::Always) lists.held = space_.values[value];
    }
    return lists;
  }

  void addCharge(int index, const Charge& charge) {
    const ValueFacts& value = graph_.values[index];
    const Lists lists = listsOf(index, charge);
    const int first = nodeOf(charge.place);
    int second = charge.other ? nodeOf(charge.hasSibling ? *charge.twin : *charge.other) : -1;
    if (second == first) second = -1;
    const bool guardsLogits = value.isLogits && charge.isMove() && charge.phase == Phase::Forward;
    key_ = {lists.place,    lists.other, lists.twin,  lists.held,
            lists.strategy, second < 0,  guardsLogits};
    describe(step_, graph_, value, charge, key_);
    add({0, first, second, charge.begin, charge.end}, charge.memory, [&](solver::Table& table) {
      for (int row = 0; row < problem_.choiceCounts[first]; ++row) {
        for (int column = 0; column < (second < 0 ? 1 : problem_.choiceCounts[second]); ++column) {
          const Ends ends = endsOf(lists, row, second < 0 ? row : column);
          Amount amount = pricer_.amountOf(step_, value, charge, ends);
          if (guardsLogits && growsLogits(value, charge, ends))
            amount.cost *= kGatheredLogitsPenalty;
          addEntry(table, amount);
        }
      }
    });
  }

  Ends endsOf(const Lists& lists, int row, int column) {
    const auto at = [&](ListId list, int choice) {
      return list == kNoList ? Ends::kNone : catalog_.list(list)[choice];
    };
    Ends ends{at(lists.place, row), at(lists.other, column), at(lists.twin, column),
              at(lists.held, column), at(lists.strategy, row)};
    // A sibling's part may be partial, which no reshard ends in.
    if (ends.other != Ends::kNone) ends.other = catalog_.reduced(ends.other);
    return ends;
  }

  bool growsLogits(const ValueFacts& value, const Charge& move, const Ends& ends) const {
    return move.kind == Charge::Kind::Send ? pricer_.gathers(value, ends.place, ends.other)
                                           : pricer_.gathers(value, ends.other, ends.place);
  }

  Pricer& pricer_;
  const GraphFacts& graph_;
  Catalog& catalog_;
  const Step& step_;
  const SearchSpace& space_;
  PricedSpace priced_;
  solver::Problem& problem_ = priced_.problem;
  Shape key_;
  llvm::DenseMap<const solver::Table*, int> indices_;
};

PricedSpace Pricer::price(const Step& step, const SearchSpace& space) {
  return Builder(*this, step, space).build();
}

}  // namespace partita::passes
