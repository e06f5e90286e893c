// Strategies that the user sets, with --shard or in the model.

#include <fnmatch.h>

#include "base/support/error.h"
#include "base/support/text.h"
#include "passes/plan/constraints/decisions.h"
#include "passes/plan/constraints/slice_counts.h"
#include "strategy/formats/names.h"
#include "strategy/plan/pin.h"

namespace partita::passes {
namespace {

bool matchesGlob(const std::string& glob, const std::string& name) {
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

// Pins of one strength. They may repeat each other, but not disagree.
class Pinner {
 public:
  Pinner(int64_t stages, Decisions& decisions)
      : stages_(stages), decisions_(decisions), graph_(decisions.graph) {}

  void pinByName(const Pin& parsed, const std::string& origin) {
    for (int op : opsNamed(parsed, origin)) {
      const std::string& name = graph_.ops[op].name;
      pin(op, parsed.tuples, origin, name == parsed.name ? "" : "for " + printable(name) + ", ");
    }
  }

  void pin(int index, const Tuples& tuples, const std::string& origin,
           const std::string& which = "") {
    const OpFacts& op = graph_.ops[index];
    const int64_t devices = decisions_.mesh.deviceCount();
    const FittedCounts fitted = fitCounts(graph_, op, tuples, devices);
    if (!fitted.fault.empty()) {
      const std::string share =
          stages_ == 1 ? ""
                       : concat(" (that is, each stage's share under --pipeline ", stages_, ")");
      refuse(origin, ": ", which, fitted.fault, fitted.lacksDevices ? share : "", "\n  try ",
             suggestTuples(graph_, op, tuples, devices));
    }
    const auto& [earlier, earlierOrigin] = pinned_.try_emplace(index, tuples, origin).first->second;
    if (earlier != tuples) {
      refuse(earlierOrigin, " and ", origin, " give ", printable(op.name),
             " different strategies; drop or narrow one of them");
    }
    if (Decision& decision = decisions_.ops[index]; decision.isOpen()) {
      decision = {fitted.counts, std::nullopt, Source::User, Source::User};
    }
  }

 private:
  // An exact name comes before a glob, and an op's name before a parameter's.
  std::vector<int> opsNamed(const Pin& pin, const std::string& origin) {
    for (const bool isGlob : {false, true}) {
      const auto matches = [&](const std::string& name) {
        return isGlob ? matchesGlob(pin.name, name) : pin.name == name;
      };
      std::vector<int> named;
      std::vector<int> readers;
      for (auto [index, op] : llvm::enumerate(graph_.ops)) {
        if (matches(op.name)) named.push_back(index);
        if (llvm::any_of(op.parameters, matches)) readers.push_back(index);
      }
      if (!named.empty()) return named;
      if (!readers.empty()) return isGlob ? readers : readersMeant(readers, pin, origin);
    }
    refuse(origin, ": \"", printable(pin.name),
           "\" matches no op, and no parameter that an op reads", nearestNameHint(pin.name),
           "\n  `partita plan --ops` lists the names");
  }

  // A tied weight has readers of different forms, and the tuples say which is meant.
  std::vector<int> readersMeant(const std::vector<int>& readers, const Pin& pin,
                                const std::string& origin) {
    std::vector<int> meant;
    std::vector<std::string> others;
    for (int reader : readers) {
      if (hasFormOf(graph_.ops[reader], pin.tuples)) {
        meant.push_back(reader);
      } else {
        others.push_back(graph_.ops[reader].name);
      }
    }
    if (meant.empty()) return readers;
    if (!others.empty()) {
      decisions_.notes.push_back(concat(origin, " does not pin ", listOfNames(others),
                                        ", whose operands have other dimensions."));
    }
    return meant;
  }

  std::string nearestNameHint(const std::string& wanted) const {
    std::vector<std::string> names;
    for (const OpFacts& op : graph_.ops) {
      names.push_back(op.name);
      llvm::append_range(names, op.parameters);
    }
    return names.empty() ? "" : "; the nearest name is " + printable(nearestName(wanted, names));
  }

  int64_t stages_;
  Decisions& decisions_;
  const GraphFacts& graph_;
  std::map<int, std::pair<Tuples, std::string>> pinned_;
};

}  // namespace

void applyShardFlags(const std::map<std::string, Tuples>& pins, int64_t stages,
                     Decisions& decisions) {
  Pinner pinner(stages, decisions);
  for (const auto& [name, tuples] : pins) {
    pinner.pinByName({name, tuples}, concat("--shard ", printable(name), "=", toString(tuples)));
  }
}

void applyModelPins(mlir::ModuleOp graph, int64_t stages, Decisions& decisions) {
  Pinner pinner(stages, decisions);
  for (auto [index, op] : llvm::enumerate(decisions.graph.ops)) {
    if (!op.op->hasAttr(ir::kShardAttr)) continue;
    const auto attribute = op.op->getAttrOfType<mlir::StringAttr>(ir::kShardAttr);
    if (!attribute) refuse(printable(op.name), ": ", ir::kShardAttr.str(), " must be a string");
    const std::string origin = "the model's pin " + printable(op.name + "=" + attribute.str());
    pinner.pin(index, parseTuples(attribute.getValue(), origin), origin);
  }
  for (const std::string& pin : ir::pinsOf(graph)) {
    const std::string origin = "the model's pin " + printable(pin);
    pinner.pinByName(parsePin(pin, origin), origin);
  }
}

std::string listOfNames(const std::vector<std::string>& names, size_t most) {
  std::string text;
  for (size_t at = 0; at < std::min(names.size(), most); ++at) {
    text += (at == 0 ? "" : at + 1 == names.size() ? " and " : ", ") + printable(names[at]);
  }
  return names.size() > most ? concat(text, " and ", names.size() - most, " more") : text;
}

}  // namespace partita::passes
