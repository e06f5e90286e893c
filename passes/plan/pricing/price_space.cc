// Turns a step's charges into terms over the choices of one or two nodes.

#include "passes/plan/pricing/pipeline_charges.h"
#include "passes/plan/pricing/pricer.h"

namespace partita::passes {
namespace {

using ListId = Catalog::ListId;

constexpr ListId kNoList = -1;
// In place of a form, in the key of a table that is no charge's.
constexpr int kOfFixed = -1, kOfKernels = -2, kOfWorkspace = -3, kOfPutOff = -4, kOfGroups = -5;
constexpr int kOfExchange = -2;  // In place of a count of nodes.
// So much dearer that the search never gathers the logits for a loss that has a choice.
constexpr double kGatheredLogitsPenalty = 1000;

void addEntry(solver::Table& table, const Amount& amount) {
  table.costs.push_back(amount.cost);
  table.bytes.push_back(amount.bytes);
}

void reserve(solver::Table& table, size_t entries) {
  table.costs.reserve(entries);
  table.bytes.reserve(entries);
}

void summarize(PricedTable& table, size_t rows) {
  const auto& [costs, bytes] = table.entries;
  const size_t columns = costs.size() / rows;
  for (size_t start = 0; start < costs.size(); start += columns) {
    addEntry(table.rows, {std::ranges::min(llvm::ArrayRef(costs).slice(start, columns)),
                          std::ranges::min(llvm::ArrayRef(bytes).slice(start, columns))});
  }
  table.leastCost = std::ranges::min(costs);
  table.hasCosts = std::ranges::max(costs) > 0;
  table.hasBytes = std::ranges::max(bytes) > 0;
}

}  // namespace

class Pricer::Builder {
 public:
  Builder(Pricer& pricer, const StepCharges& step, const SearchSpace& space, bool isRough)
      : pricer_(pricer),
        graph_(pricer.graph_),
        catalog_(pricer.catalog_),
        step_(step),
        space_(space),
        isRough_(isRough) {}

  PricedSpace build() {
    priced_.parts = graph_.parts.size();
    priced_.turn = step_.turn() - 1;
    findPeakMoments();
    numberNodes();
    findExpertNode();
    addFixed(&MemoryUse::weights, graph_.constantBytes);
    addFixed(&MemoryUse::staging, pricer_.model_.cluster().workspaceBytes);
    if (const int op = step_.workspaceOp(); op >= 0 && !isRough_) addWorkspace(op);
    if (const int op = firstGroupedDotOf(graph_); op >= 0 && !isRough_) addGroups(op);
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
  // As in Ends. The first goes with the first node, and the others with the second.
  struct Lists {
    ListId place = kNoList, other = kNoList, twin = kNoList, held = kNoList;
  };

  // In a single pass, saved values shrink and gradients grow steadily from block to block, so the
  // peak is in the first or the last. One that stands for many would count all of both.
  void findPeakMoments() {
    priced_.mayPeak.assign(step_.moments, true);
    if (!step_.job || step_.loops()) return;
    for (auto [index, op] : llvm::enumerate(graph_.ops)) {
      if (graph_.parts[op.part].members.size() > 1)
        priced_.mayPeak[index] = priced_.mayPeak[step_.backwardMomentOf(index)] = false;
    }
  }

  int addNode(size_t choices) {
    priced_.choiceCounts.push_back(static_cast<int>(choices));
    return static_cast<int>(priced_.choiceCounts.size() - 1);
  }

  int nodeFor(const std::vector<ListId>& lists, const std::vector<int>& nodes, size_t index,
              int tiedTo) {
    const bool isTied = tiedTo >= 0 && nodes[tiedTo] >= 0 && lists[tiedTo] == lists[index];
    return isTied ? nodes[tiedTo] : addNode(catalog_.list(lists[index]).size());
  }

  // In the order that the model runs, each parameter just before its first reader.
  void numberNodes() {
    priced_.valueNodes.assign(graph_.values.size(), -1);
    const auto number = [&](int value) {
      if (value == kMadeInPlace || priced_.valueNodes[value] >= 0 || graph_.values[value].mainUse)
        return;
      priced_.valueNodes[value] =
          nodeFor(space_.values, priced_.valueNodes, value, graph_.values[value].tiedTo);
    };
    for (auto [index, op] : llvm::enumerate(graph_.ops)) {
      llvm::for_each(op.operands, number);
      const int leader = space_.leaderOf(static_cast<int>(index));
      priced_.opNodes.push_back(leader >= 0 && std::cmp_less(leader, index)
                                    ? priced_.opNodes[leader]
                                    : nodeFor(space_.ops, priced_.opNodes, index, op.tiedTo));
      if (leader >= 0 && graph_.values[op.result].routed &&
          space_.values[op.result] == catalog_.reducedResultLayouts(op, space_.ops[index]))
        priced_.valueNodes[op.result] = priced_.opNodes.back();
      number(op.result);
    }
    llvm::for_each(llvm::seq<int>(graph_.values.size()), number);
    for (auto [value, node] : llvm::zip(graph_.values, priced_.valueNodes)) {
      if (value.mainUse) node = priced_.opNodes[value.mainUse->op];
    }
  }

  void findExpertNode() {
    size_t most = 0;
    for (const ExpertLayer& layer : graph_.expertLayers) {
      const int op = layer.ops.back(), node = priced_.opNodes[op];
      const size_t count = graph_.parts[graph_.ops[op].part].members.size();
      if (count <= most || priced_.choiceCounts[node] == 1) continue;
      most = count;
      priced_.expertNode = node;
    }
  }

  int nodeOf(const Place& place) const {
    return (place.isOfOp() ? priced_.opNodes : priced_.valueNodes)[place.index];
  }

  void addFixed(int64_t MemoryUse::* memory, int64_t bytes) {
    key_ = {kOfFixed, memory == &MemoryUse::weights};
    add({.first = addNode(1), .end = step_.moments, .part = kEverywhere, .memory = memory},
        [&](solver::Table& table) { addEntry(table, {0, bytes}); });
  }

  // The table is that of `key_`. One of zeros needs no term.
  void add(PricedTerm term, llvm::function_ref<void(solver::Table&)> fill) {
    const auto [known, isNew] =
        (isRough_ ? pricer_.roughTables_ : pricer_.tables_).try_emplace(key_);
    PricedTable& table = known->second;
    if (isNew) {
      const auto rows = static_cast<size_t>(priced_.choiceCounts[term.first]);
      reserve(table.entries, term.second < 0 ? rows : rows * priced_.choiceCounts[term.second]);
      reserve(table.rows, rows);
      fill(table.entries);
      summarize(table, rows);
    }
    term.table = &table;
    if (!table.hasCosts && !table.hasBytes) return;
    priced_.terms.push_back(term);
    const bool isRepeated = graph_.parts[term.part].members.size() > 1;
    if (step_.isPipelined || term.holding != Charge::Holding::Saved || !isRepeated ||
        table.hasCosts)
      return;
    // The block stands for the last of its kind, and what the others saved outlasts its turns.
    const auto first = static_cast<int>(std::ranges::find(graph_.ops, term.part, &OpFacts::part) -
                                        graph_.ops.begin());
    priced_.terms.back().holding = Charge::Holding::Passing;
    term.holding = Charge::Holding::Earlier;
    term.begin = std::min(term.begin, first);
    term.end = std::max(term.end, step_.backwardMomentOf(first) + 1);
    priced_.terms.push_back(term);
  }

  void addWorkspace(int op) {
    key_ = {kOfWorkspace, step_.trial[op]->form, space_.ops[op]};
    add({.first = priced_.opNodes[op],
         .end = step_.moments,
         .part = kEverywhere,
         .memory = &MemoryUse::staging},
        [&](solver::Table& table) {
          for (Catalog::LayoutId strategy : catalog_.list(space_.ops[op]))
            addEntry(table,
                     {0, pricer_.opCost(step_, op, strategy, Phase::Backward).workspaceBytes});
        });
  }

  void addGroups(int op) {
    key_ = {kOfGroups, graph_.ops[op].type, space_.ops[op], step_.isPipelined};
    add({.first = priced_.opNodes[op],
         .end = step_.moments,
         .part = kEverywhere,
         .memory = &MemoryUse::staging},
        [&](solver::Table& table) {
          for (Catalog::LayoutId id : catalog_.list(space_.ops[op]))
            addEntry(table, {0, groupBytesOf(graph_.ops[op], catalog_.layout(id).dims,
                                             step_.isPipelined, pricer_.model_)});
        });
  }

  void addKernels(int op, Phase phase, int moment) {
    const bool maySplit = phase == Phase::Backward && step_.isPipelined;
    const int putOff = maySplit ? putOffOperandOf(graph_, op).value_or(-1) : -1;
    key_ = {kOfKernels,
            step_.trial[op]->form,
            space_.ops[op],
            static_cast<int>(phase),
            phase == Phase::Backward && step_.isRecomputed[op],
            putOff};
    add({.first = priced_.opNodes[op],
         .begin = moment,
         .end = moment + 1,
         .part = graph_.ops[op].part,
         .account = accountOf(phase)},
        [&](solver::Table& table) {
          for (Catalog::LayoutId strategy : catalog_.list(space_.ops[op])) {
            Amount amount = pricer_.amountOf(step_, op, strategy, phase);
            if (putOff >= 0) amount.cost -= pricer_.putOffCost(step_, op, strategy);
            addEntry(table, amount);
          }
        });
    if (putOff < 0) return;
    key_ = {kOfPutOff, step_.trial[op]->form, space_.ops[op], putOff};
    add({.first = priced_.opNodes[op], .part = graph_.ops[op].part, .account = Account::Weights},
        [&](solver::Table& table) {
          for (Catalog::LayoutId strategy : catalog_.list(space_.ops[op]))
            addEntry(table, {pricer_.putOffCost(step_, op, strategy)});
        });
  }

  Lists listsOf(int value, const Charge& charge) {
    Lists lists{pricer_.layoutsAt(charge.place, space_)};
    if (charge.twin) lists.twin = pricer_.layoutsAt(*charge.twin, space_);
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
    // A CostFloor weighs only the memory that a weight takes for good.
    const bool staysWithWeight = value.kind == ValueFacts::Kind::Parameter && charge.begin == 0 &&
                                 charge.holding == Charge::Holding::Kept && charge.sharers == 1;
    if (isRough_ && charge.kind == Charge::Kind::Buffer && !staysWithWeight) return;
    const int first = nodeOf(charge.place);
    int second = charge.other ? nodeOf(charge.hasSibling ? *charge.twin : *charge.other) : -1;
    if (second == first) second = -1;
    if (isRough_ && second >= 0) {
      if (!charge.isMove() || charge.twin) return;
      if (isOfExperts(charge.place) || isOfExperts(*charge.other)) {
        addLeastExchange(index, charge);
      } else if (charge.kind == Charge::Kind::Send && !charge.isRepeat) {
        addLeastSum(index, charge);
      }
      return;
    }
    const Lists lists = listsOf(index, charge);
    const bool guardsLogits = value.isLogits && charge.isMove() && charge.phase == Phase::Forward &&
                              llvm::all_of(value.uses, [&](const Use& use) {
                                return catalog_.list(space_.ops[use.op]).size() > 1;
                              });
    key_ = {charge.form, lists.place, lists.other, lists.twin,
            lists.held,  second < 0,  guardsLogits};
    const bool lasts = isInSlot(step_, charge);
    const PricedTerm term{.first = first,
                          .second = second,
                          .begin = lasts ? 0 : charge.begin,
                          .end = lasts ? std::min(2 * step_.turn(), step_.moments) : charge.end,
                          .part = charge.part,
                          .account = charge.account,
                          .holding = charge.holding,
                          .memory = charge.memory,
                          .value = index};
    add(term, [&](solver::Table& table) {
      for (int row = 0; row < priced_.choiceCounts[first]; ++row) {
        for (int column = 0; column < (second < 0 ? 1 : priced_.choiceCounts[second]); ++column) {
          const Ends ends = endsOf(lists, row, second < 0 ? row : column);
          Amount amount = pricer_.amountOf(step_, value, charge, ends);
          if (guardsLogits && growsLogits(value, charge, ends))
            amount.cost *= kGatheredLogitsPenalty;
          addEntry(table, amount);
        }
      }
    });
  }

  void addLeastSum(int index, const Charge& send) {
    const Lists lists = listsOf(index, send);
    key_ = {send.form, lists.place, lists.other, lists.twin, lists.held, kNoList};
    const PricedTerm term{
        .first = nodeOf(send.place), .part = send.part, .account = send.account, .value = index};
    add(term, [&](solver::Table& table) {
      for (auto [row, layout] : llvm::enumerate(catalog_.list(lists.place))) {
        solver::Cost least = catalog_.layout(layout).partial.empty() ? 0 : solver::kInfinite;
        for (size_t column = 0; least > 0 && column < catalog_.list(lists.other).size(); ++column) {
          const Ends ends = endsOf(lists, row, column);
          least = std::min(least, pricer_.amountOf(step_, graph_.values[index], send, ends).cost);
        }
        addEntry(table, {least});
      }
    });
  }

  bool isOfExperts(const Place& place) const {
    return place.isOfOp() && space_.leaderOf(place.index) >= 0;
  }

  // What each split of an expert layer makes the move cost, whatever its other end chooses.
  void addLeastExchange(int index, const Charge& move) {
    const Lists lists = listsOf(index, move);
    const bool isPlace = isOfExperts(move.place);
    key_ = {move.form, lists.place, lists.other, lists.twin, lists.held, kOfExchange, isPlace};
    const int own = nodeOf(isPlace ? move.place : *move.other);
    const int others = priced_.choiceCounts[nodeOf(isPlace ? *move.other : move.place)];
    add({.first = own, .part = move.part, .account = move.account, .value = index},
        [&](solver::Table& table) {
          for (int split = 0; split < priced_.choiceCounts[own]; ++split) {
            solver::Cost least = solver::kInfinite;
            for (int other = 0; least > 0 && other < others; ++other) {
              const Ends ends = isPlace ? endsOf(lists, split, other) : endsOf(lists, other, split);
              least =
                  std::min(least, pricer_.amountOf(step_, graph_.values[index], move, ends).cost);
            }
            addEntry(table, {least});
          }
        });
  }

  Ends endsOf(const Lists& lists, int row, int column) {
    const auto at = [&](ListId list, int choice) {
      return list == kNoList ? Ends::kNone : catalog_.list(list)[choice];
    };
    Ends ends{at(lists.place, row), at(lists.other, column), at(lists.twin, column),
              at(lists.held, column)};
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
  const StepCharges& step_;
  const SearchSpace& space_;
  PricedSpace priced_;
  bool isRough_;
  Key key_{};
};

PricedSpace Pricer::price(const StepCharges& step, const SearchSpace& space) {
  return Builder(*this, step, space, /*isRough=*/false).build();
}

PricedSpace Pricer::priceRoughly(const StepCharges& step, const SearchSpace& space) {
  if (std::exchange(roughOps_, space.ops) != space.ops) {
    roughTables_.clear();
    opCosts_.clear();
  }
  return Builder(*this, step, space, /*isRough=*/true).build();
}

}  // namespace partita::passes
