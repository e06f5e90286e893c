// Takes a checkpoint's strategies into a model that may have changed since it was saved.

#include "base/error.h"
#include "base/files.h"
#include "passes/plan/decisions.h"
#include "passes/plan/slice_counts.h"
#include "strategy/mesh.h"

namespace partita::passes {
namespace {

constexpr size_t kMostNames = 20;

class Loader {
 public:
  Loader(const Plan& saved, const std::string& fileName, Decisions& decisions)
      : saved_(saved),
        fileName_(fileName),
        decisions_(decisions),
        graph_(decisions.graph),
        matches_(graph_.ops.size()),
        isTaken_(saved.ops.size()) {}

  void load() {
    matchByName();
    matchByParameter();
    for (size_t index = 0; index < graph_.ops.size(); ++index) take(index);
    for (auto [op, isTaken] : llvm::zip(saved_.ops, isTaken_)) {
      if (!isTaken) dropped_.push_back(op.name);
    }
    if (kept_.empty() && overridden_.empty() && !(saved_.ops.empty() && graph_.ops.empty())) {
      refuse(fileName_, ": none of its ", saved_.ops.size(),
             " strategies suits an op of this model",
             misfits_.empty() ? ", by name or by parameter" : " (" + misfits_.front() + ")",
             "; load the file that was saved for it");
    }
    takeHeldLayouts();
    report();
  }

 private:
  bool match(size_t index, size_t savedIndex) {
    if (isTaken_[savedIndex] || saved_.ops[savedIndex].kind != graph_.ops[index].kind) return false;
    matches_[index] = &saved_.ops[savedIndex];
    isTaken_[savedIndex] = true;
    return true;
  }

  void matchByName() {
    std::map<std::string_view, size_t> byName;
    for (auto [index, op] : llvm::enumerate(saved_.ops)) byName.emplace(op.name, index);
    for (auto [index, op] : llvm::enumerate(graph_.ops)) {
      if (const auto found = byName.find(op.name); found != byName.end())
        match(index, found->second);
    }
  }

  void matchByParameter() {
    std::map<std::string_view, std::vector<size_t>> readers;
    for (auto [index, op] : llvm::enumerate(saved_.ops)) {
      for (const std::string& parameter : op.parameters) readers[parameter].push_back(index);
    }
    for (auto [index, op] : llvm::enumerate(graph_.ops)) {
      for (const std::string& parameter : op.parameters) {
        for (size_t reader : readers[parameter]) {
          if (matches_[index] || !match(index, reader)) continue;
          renamed_.push_back(concat(op.name, " (was ", saved_.ops[reader].name, ")"));
        }
      }
    }
  }

  bool suitsAxes(const OpFacts& op, const PlannedOp& saved) const {
    return saved.factors == op.rule.toString() && saved.axes.size() == op.rule.sizes.size() &&
           tuplesOf(op, countsOf(decisions_.mesh, saved.axes)) == saved.tuples &&
           llvm::all_of(op.rule.ofKind(ir::FactorKind::Whole),
                        [&](int factor) { return saved.axes[factor].empty(); });
  }

  // Exporters disagree on whether a bias is an add's first operand or its second.
  static Tuples tuplesFor(const OpFacts& op, const PlannedOp& saved) {
    const Tuples swapped(saved.tuples.rbegin(), saved.tuples.rend());
    const bool isSwapped =
        swapped.size() == 2 && !hasFormOf(op, saved.tuples) && hasFormOf(op, swapped);
    return isSwapped ? swapped : saved.tuples;
  }

  void take(size_t index) {
    const OpFacts& op = graph_.ops[index];
    Decision& decision = decisions_.ops[index];
    const PlannedOp* saved = matches_[index];
    if (!saved || !decision.isOpen()) {
      (saved ? overridden_ : new_).push_back(op.name);
      return;
    }
    if (suitsAxes(op, *saved)) {
      decision.axes = saved->axes;
    } else if (FittedCounts fitted = fitCounts(graph_, op, tuplesFor(op, *saved), saved_.devices());
               fitted.fault.empty()) {
      decision.counts = std::move(fitted.counts);
    } else {
      misfits_.push_back(
          concat(printable(op.name), "=", toString(saved->tuples), ": ", fitted.fault));
      new_.push_back(op.name);
      return;
    }
    decision.source = Source::Checkpoint;
    decision.chosenBy = saved->chosenBy;
    kept_.push_back(op.name);
  }

  bool hasSavedAxes(size_t op) const {
    return decisions_.ops[op].source == Source::Checkpoint && decisions_.ops[op].axes;
  }

  // A held layout was chosen for the readers of its time, so a result keeps it only if nothing has
  // changed, and a parameter or an input only if its readers have not.
  void takeHeldLayouts() {
    const bool isFullMatch =
        dropped_.empty() &&
        llvm::all_of(llvm::seq(graph_.ops.size()), [&](size_t op) { return hasSavedAxes(op); });
    std::map<std::pair<ValueFacts::Kind, std::string_view>, const Layout*> sources;
    for (const PlannedTensor& input : saved_.inputs)
      sources[{ValueFacts::Kind::Input, input.name}] = &input.layout;
    for (const PlannedTensor& parameter : saved_.parameters) {
      sources[{ValueFacts::Kind::Parameter, parameter.name}] = &parameter.layout;
    }
    for (auto [value, held] : llvm::zip(graph_.values, decisions_.held)) {
      const Layout* layout = nullptr;
      if (value.kind == ValueFacts::Kind::Result) {
        if (isFullMatch) layout = &matches_[value.producer]->held;
      } else if (llvm::all_of(value.uses, [&](const Use& use) { return hasSavedAxes(use.op); })) {
        layout = sources[{value.kind, value.name}];
      }
      if (layout && layout->dims.size() == value.shape.size()) held = *layout;
    }
  }

  void report() {
    std::vector<std::string>& notes = decisions_.notes;
    notes.push_back(
        concat(fileName_, ": kept ", kept_.size(), " of its ", saved_.ops.size(), " strategies."));
    const auto list = [&](const char* what, const std::vector<std::string>& names) {
      if (!names.empty()) notes.push_back(concat(what, ": ", listOfNames(names, kMostNames), "."));
    };
    if (kept_.size() < std::max(saved_.ops.size(), graph_.ops.size())) list("Kept", kept_);
    list("Matched by parameter", renamed_);
    list("Overridden by flags", overridden_);
    list("Dropped, as the model has no such op", dropped_);
    for (const std::string& misfit : llvm::ArrayRef(misfits_).take_front(kMostNames)) {
      notes.push_back("Dropped, as the op has changed: " + misfit + ".");
    }
    list("Newly planned", new_);
  }

  const Plan& saved_;
  const std::string& fileName_;
  Decisions& decisions_;
  const GraphFacts& graph_;
  std::vector<const PlannedOp*> matches_;
  std::vector<bool> isTaken_;
  std::vector<std::string> kept_, renamed_, overridden_, dropped_, misfits_, new_;
};

}  // namespace

void applyCheckpoint(const Plan& saved, const std::string& fileName, Decisions& decisions) {
  Loader(saved, fileName, decisions).load();
}

}  // namespace partita::passes
