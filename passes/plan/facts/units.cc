#include "passes/plan/facts/units.h"

#include <map>

namespace partita::passes {
namespace {

std::vector<bool> findFloatingOps(const GraphFacts& graph, Grain grain) {
  std::vector<bool> floats;
  for (const OpFacts& op : graph.ops) {
    const ValueFacts& result = graph.values[op.result];
    const bool isTable =
        grain != Grain::Ops && !result.dependsOnParameters && !op.kernel.isLibraryCall();
    const bool operandsFloat = llvm::all_of(op.operands, [&](int value) {
      return value == kMadeInPlace || graph.values[value].producer < 0 ||
             floats[graph.values[value].producer];
    });
    floats.push_back(!result.uses.empty() && !result.isOutput && operandsFloat &&
                     (!result.dependsOnInputs || isTable));
  }
  return floats;
}

UnitSet unitsOfReaders(const ValueFacts& value, const Units& units) {
  UnitSet all;
  for (const Use& use : value.uses) llvm::append_range(all, units.ofOps[use.op]);
  llvm::sort(all);
  all.erase(llvm::unique(all), all.end());
  return all;
}

class PartNumbers {
 public:
  explicit PartNumbers(std::vector<Part>& parts) : parts_(parts) {}

  int of(Part::Kind kind, const std::vector<UnitSet>& members) {
    if (members.empty()) return kNoPart;
    const auto [known, isNew] = numbers_.try_emplace({kind, members}, parts_.size());
    if (isNew) parts_.push_back(known->first);
    return known->second;
  }

 private:
  std::vector<Part>& parts_;
  std::map<Part, int> numbers_;
};

}  // namespace

Units unitsOf(const GraphFacts& graph, Grain grain) {
  Units units{.ofOps = std::vector<UnitSet>(graph.ops.size()),
              .floats = findFloatingOps(graph, grain)};
  bool hasProduct = false;
  size_t endOfLayers = 0;  // A routed value would be spread out to cross a cut.
  for (auto [index, op] : llvm::enumerate(graph.ops)) {
    if (units.floats[index]) continue;
    const bool isProduct = op.kernel.isLibraryCall(), mayCut = index >= endOfLayers;
    if (op.pairs) {
      endOfLayers =
          std::max<size_t>(endOfLayers, graph.expertLayers[op.expertLayer].ops.back() + 1);
    }
    if (units.blocks.empty() || op.block != units.blocks.back() ||
        (mayCut && (grain > Grain::Units || (op.block == kNoBlock && isProduct && hasProduct)))) {
      units.blocks.push_back(op.block);
      hasProduct = false;
    }
    hasProduct |= isProduct;
    units.ofOps[index] = {units.count() - 1};
  }
  if (units.blocks.empty()) units.blocks.push_back(kNoBlock);
  for (size_t index = graph.ops.size(); index-- > 0;) {
    if (units.floats[index])
      units.ofOps[index] = unitsOfReaders(graph.values[graph.ops[index].result], units);
  }
  for (const ValueFacts& value : graph.values) {
    units.ofValues.push_back(value.producer >= 0  ? units.ofOps[value.producer]
                             : value.uses.empty() ? UnitSet{0}
                                                  : unitsOfReaders(value, units));
  }
  return units;
}

void assignParts(const GraphFacts& model, const Units& units, const std::vector<int>& opImages,
                 const std::vector<int>& valueImages, GraphFacts& graph) {
  using enum Part::Kind;
  using Members = std::vector<UnitSet>;
  graph.parts.clear();
  PartNumbers numbers(graph.parts);
  numbers.of(Resident, {ir::firstFactors(units.count())});  // kEverywhere.

  std::vector<Members> ofOps(graph.ops.size());
  for (auto [image, set] : llvm::zip(opImages, units.ofOps)) ofOps[image].push_back(set);
  for (auto [op, members] : llvm::zip(graph.ops, ofOps)) op.part = numbers.of(Resident, members);

  std::vector<Members> homes(graph.values.size()), spans(homes), ties(homes);
  for (auto [value, image, set] : llvm::zip(model.values, valueImages, units.ofValues)) {
    homes[image].push_back(set);
    if (value.isTrained() && set.size() > 1) ties[image].push_back(set);
    if (value.producer < 0 || units.floats[value.producer] || value.uses.empty()) continue;
    const int last = unitsOfReaders(value, units).back();
    if (last > set.front()) spans[image].push_back({set.front(), last});
  }
  for (auto [value, home, span, tie] : llvm::zip(graph.values, homes, spans, ties)) {
    value.parts = {.home = numbers.of(Resident, home),
                   .leaving = numbers.of(Leaving, span),
                   .arriving = numbers.of(Arriving, span),
                   .relayed = numbers.of(Relayed, span),
                   .tied = numbers.of(Tied, tie)};
  }
}

}  // namespace partita::passes
