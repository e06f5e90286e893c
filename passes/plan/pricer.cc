#include "passes/plan/pricer.h"

#include <cmath>

#include "passes/plan/op_cost.h"

namespace partita::passes {
namespace {

using ListId = Catalog::ListId;
using Item = PricedSpace::Item::Kind;

// Buffers that come and go lose a little to padded rows and to the gaps between them.
int64_t roomFor(int64_t bytes, bool isLasting = false) {
  constexpr int64_t kBytesPerLostByte = 64;
  return roundUp(bytes + (isLasting ? 0 : bytes / kBytesPerLostByte), kBufferAlignment);
}

void addEntry(solver::Table& table, double seconds, int64_t bytes) {
  table.costs.push_back(std::round(seconds * kCostsPerSecond));
  table.bytes.push_back(bytes);
}

}  // namespace

class Pricer::Builder {
 public:
  Builder(Pricer& pricer, const SearchSpace& space)
      : pricer_(pricer), graph_(pricer.graph_), catalog_(pricer.catalog_), space_(space) {}

  PricedSpace build() {
    problem_.moments = std::max<int>(graph_.ops.size(), 1);
    numberNodes();
    addFixed(Item::Constants, graph_.constantBytes);
    addFixed(Item::Workspace, pricer_.model_.cluster().workspaceBytes);
    for (int op = 0; op < static_cast<int>(graph_.ops.size()); ++op) {
      add({Item::Op, op}, {opTable(op), priced_.opNodes[op], -1, op, op + 1});
    }
    for (size_t value = 0; value < graph_.values.size(); ++value) addValue(value);
    return std::move(priced_);
  }

 private:
  // In the order that the model runs, each parameter just before its first reader.
  void numberNodes() {
    const auto addNode = [&](ListId choices) {
      problem_.choiceCounts.push_back(catalog_.list(choices).size());
      return static_cast<int>(problem_.choiceCounts.size() - 1);
    };
    priced_.valueNodes.assign(graph_.values.size(), -1);
    const auto number = [&](int value) {
      if (value == kMadeInPlace || priced_.valueNodes[value] >= 0) return;
      priced_.valueNodes[value] = addNode(space_.values[value]);
    };
    for (auto [op, strategies] : llvm::zip(graph_.ops, space_.ops)) {
      llvm::for_each(op.operands, number);
      priced_.opNodes.push_back(addNode(strategies));
      number(op.result);
    }
    llvm::for_each(llvm::seq<int>(graph_.values.size()), number);
  }

  void add(PricedSpace::Item item, const solver::Term& term) {
    priced_.items.push_back(item);
    problem_.terms.push_back(term);
  }

  void addFixed(Item kind, int64_t bytes) {
    add({kind}, {static_cast<int>(problem_.tables.size()),
                 static_cast<int>(problem_.choiceCounts.size()), -1, 0, problem_.moments});
    problem_.tables.push_back({{0}, {bytes}});
    problem_.choiceCounts.push_back(1);
  }

  template <class Fill>
  int sharedTable(Shape key, const Fill& fill) {
    const auto [known, isNew] = tables_.try_emplace(std::move(key), problem_.tables.size());
    if (isNew) fill(problem_.tables.emplace_back());
    return known->second;
  }

  static Shape keyOf(Item kind, Shape key, const ValueFacts& value) {
    key.insert(key.begin(), {static_cast<int64_t>(kind), value.elementBytes});
    llvm::append_range(key, value.shape);
    return key;
  }

  int opTable(int index) {
    const OpFacts& op = graph_.ops[index];
    return sharedTable(
        {static_cast<int64_t>(Item::Op), op.type, space_.ops[index]}, [&](solver::Table& table) {
          for (Catalog::LayoutId strategy : catalog_.list(space_.ops[index])) {
            const OpCost cost = costOf(op, catalog_.layout(strategy).dims, pricer_.model_);
            addEntry(table, cost.seconds, roomFor(cost.scratchBytes));
          }
        });
  }

  int heldTable(const ValueFacts& value, ListId layouts) {
    const bool isLasting = value.kind != ValueFacts::Kind::Result;
    return sharedTable(keyOf(Item::Held, {layouts, isLasting}, value), [&](solver::Table& table) {
      for (Catalog::LayoutId layout : catalog_.list(layouts)) {
        const int64_t elements = pricer_.model_.localElements(catalog_.layout(layout), value.shape);
        addEntry(table, 0, roomFor(elements * value.elementBytes, isLasting));
      }
    });
  }

  // Its bytes are those of every layout on the way but the held one, which has a term of its own.
  int reshardTable(const ValueFacts& value, ListId sources, ListId targets, bool endsHeld) {
    // A side table's readers mostly want one and the same slice of it.
    const int64_t sharers = value.isSideTable && !endsHeld ? value.uses.size() : 1;
    const Shape key = keyOf(Item::Reshard, {sources, targets, endsHeld, sharers}, value);
    return sharedTable(key, [&](solver::Table& table) {
      for (Catalog::LayoutId from : catalog_.list(sources)) {
        for (Catalog::LayoutId to : catalog_.list(targets)) {
          double seconds = 0;
          int64_t bytes = 0;
          for (const RouteStep& step : pricer_.route(from, to)) {
            const StepCost cost = pricer_.model_.stepCost(step, value.shape, value.elementBytes);
            seconds += cost.seconds / (step.step.kind == ReshardKind::Slice ? sharers : 1);
            bytes += roomFor(cost.stagingBytes) + roomFor(endsHeld ? cost.fromBytes : cost.toBytes);
          }
          addEntry(table, seconds, bytes);
        }
      }
    });
  }

  void addValue(int index) {
    const ValueFacts& value = graph_.values[index];
    const int node = priced_.valueNodes[index];
    const ListId held = space_.values[index];
    solver::Term life{heldTable(value, held), node, -1, 0, problem_.moments};
    if (const int op = value.producer; op >= 0) {
      life.begin = op;
      if (!value.isOutput) life.end = (value.uses.empty() ? op : value.uses.back().op) + 1;
      const ListId made = catalog_.resultLayouts(graph_.ops[op], space_.ops[op]);
      add({Item::Reshard, index},
          {reshardTable(value, made, held, true), priced_.opNodes[op], node, op, op + 1});
    }
    add({Item::Held, index}, life);

    for (auto [at, use] : llvm::enumerate(value.uses)) {
      const ListId wanted =
          catalog_.operandLayouts(graph_.ops[use.op], use.operand, space_.ops[use.op]);
      // A copy that it shares with the reader before has been kept since then.
      const bool mayShare = at > 0 && value.kind != ValueFacts::Kind::Parameter;
      const int begin = mayShare ? std::min(value.uses[at - 1].op + 1, use.op) : use.op;
      add({Item::Reshard, index}, {reshardTable(value, held, wanted, false), node,
                                   priced_.opNodes[use.op], begin, use.op + 1});
    }
  }

  Pricer& pricer_;
  const GraphFacts& graph_;
  Catalog& catalog_;
  const SearchSpace& space_;
  PricedSpace priced_;
  solver::Problem& problem_ = priced_.problem;
  std::map<Shape, int> tables_;
};

PricedSpace Pricer::price(const SearchSpace& space) { return Builder(*this, space).build(); }

const std::vector<RouteStep>& Pricer::route(Catalog::LayoutId from, Catalog::LayoutId to) {
  const auto [known, isNew] = routes_.try_emplace(static_cast<uint64_t>(from) << 32 | to);
  if (isNew) known->second = routeOf(model_.mesh(), catalog_.layout(from), catalog_.layout(to));
  return known->second;
}

}  // namespace partita::passes
