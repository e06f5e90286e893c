// Takes a checkpoint's strategies into a model that may have changed since it was saved.

#include <set>

#include "base/support/error.h"
#include "base/support/text.h"
#include "passes/plan/constraints/adapt_counts.h"
#include "passes/plan/constraints/context_attention.h"
#include "passes/plan/constraints/slice_counts.h"
#include "strategy/formats/match_ops.h"
#include "strategy/formats/names.h"
#include "strategy/formats/placement.h"
#include "strategy/plan/mesh.h"
#include "strategy/plan/parallelism.h"

namespace partita::passes {
namespace {

constexpr size_t kMostMisfits = 20;

Tuples tuplesFor(const OpFacts& op, const PlannedOp& saved) {
  // Exporters disagree on whether a bias is an add's first operand or its second.
  const Tuples swapped(saved.tuples.rbegin(), saved.tuples.rend());
  const bool maySwap = swapped.size() == 2 && op.kind != "dot" && op.kind != "gather" &&
                       !llvm::isa<ir::RoutingOp>(op.op);
  std::vector<Tuples> forms = {saved.tuples};
  if (maySwap) forms.push_back(swapped);
  // MindSpore's models flatten the batch and the sequence into rows.
  for (size_t at = 0, count = isKeyedByParameter(saved) ? forms.size() : 0; at < count; ++at) {
    Tuples widened = forms[at];
    for (auto [tuple, dims] : llvm::zip(widened, op.declared)) {
      if (tuple.size() == 2 && dims.size() > 2) tuple.insert(tuple.begin() + 1, dims.size() - 2, 1);
    }
    forms.push_back(std::move(widened));
  }
  const auto fits = llvm::find_if(forms, [&](const Tuples& form) { return hasFormOf(op, form); });
  return fits == forms.end() ? saved.tuples : *fits;
}

// A device count that the tuples' slices divide, unless they are absurd.
int64_t roomFor(const Tuples& tuples) {
  int64_t room = 1;
  for (const Shape& tuple : tuples) {
    for (int64_t count : tuple) {
      if (count > std::numeric_limits<int64_t>::max() / room) return 1;
      room *= count;
    }
  }
  return room;
}

Shape withoutRing(const OpFacts& op, Shape counts) {
  if (op.rule.ring) counts[op.rule.ring->passed] = 1;
  return counts;
}

class Loader {
 public:
  Loader(const PlanRequest& request, Decisions& decisions)
      : request_(request),
        saved_(*request.checkpoint),
        fileName_(request.checkpointName),
        decisions_(decisions),
        graph_(decisions.graph),
        isOnSavedMesh_(saved_.knowsDevices && saved_.mesh == decisions.mesh),
        overridesExperts_(
            decisions.expertWays &&
            !(isOnSavedMesh_ && hasExperts(saved_) &&
              parallelismOf(saved_).value_or(Parallelism()).expert == decisions.expertWays)) {}

  void load() {
    match();
    for (size_t index = 0; index < graph_.ops.size(); ++index) take(index);
    if (kept_.empty() && overridden_.empty() && !hasConvolutionsDot_ &&
        !(saved_.ops.empty() && graph_.ops.empty())) {
      refuse(fileName_, ": none of its ", saved_.ops.size(),
             " strategies suits an op of this model",
             misfits_.empty() ? ", by name or by parameter" : " (" + misfits_.front() + ")",
             "; load the file that was saved for it");
    }
    if (isOnSavedMesh_) takeHeldLayouts();
    report();
  }

 private:
  int64_t devices() const { return decisions_.mesh.deviceCount(); }  // Of a stage.

  void match() {
    const std::vector<PlannedOp> ops = keysOf(graph_);
    std::vector<bool> isTaken(saved_.ops.size());
    for (auto [op, index] : llvm::zip(ops, matchOps(saved_.ops, ops))) {
      const PlannedOp* saved = matches_.emplace_back(index ? &saved_.ops[*index] : nullptr);
      if (!saved) continue;
      isTaken[*index] = true;
      if (saved->name != op.name && !isKeyedByParameter(*saved)) {
        renamed_.push_back(concat(op.name, " (was ", saved->name, ")"));
      }
    }
    for (auto [op, taken] : llvm::zip(saved_.ops, isTaken)) {
      if (!taken) dropped_.push_back(op.name);
    }
  }

  bool hasSavedFactors(const OpFacts& op, const PlannedOp& saved) const {
    return saved.factors == op.rule.toString() && saved.axes.size() == op.rule.sizes.size();
  }

  bool suitsAxes(const OpFacts& op, const PlannedOp& saved) const {
    if (!hasSavedFactors(op, saved)) return false;
    const ir::Strategy plain = op.rule.withoutRing(saved.axes);
    return tuplesOf(op, countsOf(saved_.mesh, saved.axes)) == saved.tuples &&
           areDistinctAxes(saved_.mesh, plain) &&
           (plain == saved.axes || ringFor(graph_, op, plain) == saved.axes) &&
           llvm::all_of(op.rule.ofKind(ir::FactorKind::Whole),
                        [&](int factor) { return plain[factor].empty(); });
  }

  void take(size_t index) {
    const OpFacts& op = graph_.ops[index];
    Decision& decision = decisions_.ops[index];
    const PlannedOp* saved = matches_[index];
    if (!saved || !decision.isOpen() || (overridesExperts_ && op.expertLayer != kNoLayer)) {
      (saved ? overridden_ : new_).push_back(op.name);
      return;
    }
    if (isOnSavedMesh_ && suitsAxes(op, *saved)) {
      decision.axes = saved->axes;
    } else {
      decision.counts = countsFor(op, *saved);
    }
    if (decision.isOpen()) {
      new_.push_back(op.name);
      return;
    }
    if (decision.counts && isOnSavedMesh_ && hasSavedFactors(op, *saved)) moved_.push_back(op.name);
    if (decision.axes && decisions_.contextAttention &&
        !llvm::is_contained(waysToAttend(decisions_, op, *decision.axes), *decision.axes)) {
      decision.source = decision.chosenBy = Source::User;
      overridden_.push_back(op.name);
      return;
    }
    decision.source = Source::Checkpoint;
    decision.chosenBy = saved->chosenBy;
    kept_.push_back(op.name);
    keptEntries_.insert(saved);
  }

  std::optional<Shape> countsFor(const OpFacts& op, const PlannedOp& saved) {
    const Tuples tuples = tuplesFor(op, saved);
    int64_t from = saved_.knowsDevices ? saved_.mesh.deviceCount() : devices();
    FittedCounts fitted = suitsAxes(op, saved) ? FittedCounts{countsOf(saved_.mesh, saved.axes)}
                                               : fitCounts(graph_, op, tuples, from);
    if (!fitted.fault.empty()) {
      const FittedCounts elsewhere = fitCounts(graph_, op, tuples, roomFor(tuples));
      const bool needsOtherDevices = elsewhere.fault.empty();
      if (!needsOtherDevices || !request_.options.adaptStrategy) {
        dropOrRefuse(op, saved, fitted.fault, needsOtherDevices);
        return std::nullopt;
      }
      fitted = elsewhere;
      from = elementCount(withoutRing(op, fitted.counts));
    }
    if (from == devices()) return fitted.counts;
    const Shape plain = withoutRing(op, fitted.counts);
    Shape counts = adaptCounts(graph_, op, plain, from, devices());
    if (plain != fitted.counts) counts = ringCountsOf(graph_, op, counts);
    if (counts != fitted.counts) {
      adapted_[concat(toString(tuples), " to ", toString(tuplesOf(op, counts)))].push_back(op.name);
    }
    return counts;
  }

  // A strategy that somebody wrote for this very op is a pin: it is honoured or refused.
  void dropOrRefuse(const OpFacts& op, const PlannedOp& saved, const std::string& fault,
                    bool needsOtherDevices) {
    const std::string misfit = concat(printable(op.name), "=", toString(saved.tuples), ": ", fault);
    const bool isWritten =
        !isKeyedByParameter(saved) && (saved.name == op.name || saved.kind.empty());
    if (!hasAxes(saved) && (isWritten || needsOtherDevices)) {
      refuse(fileName_, ": ", misfit, "\n  try ",
             suggestTuples(graph_, op, saved.tuples, devices()),
             needsOtherDevices ? ", or add --adapt-strategy" : ", or delete the op from the file");
    }
    misfits_.push_back(misfit);
    hasConvolutionsDot_ |= llvm::isa<ir::ConvolutionOp>(op.op) && saved.kind == "dot";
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
    // MindSpore's layouts only restate its strategies.
    const bool hasOwnOps = llvm::none_of(saved_.ops, isKeyedByParameter);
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
      const bool isDropped = !held && sources[{value.kind, value.name}] != nullptr;
      if (isDropped && hasOwnOps) relaid_.push_back(value.name);
    }
  }

  void report() {
    std::vector<std::string>& notes = decisions_.notes;
    notes.push_back(concat(fileName_, ": kept ", keptEntries_.size(), " of its ", saved_.ops.size(),
                           " strategies."));
    llvm::append_range(notes, saved_.notes);
    if (keptEntries_.size() < saved_.ops.size() || kept_.size() < graph_.ops.size()) {
      noteNames(notes, "Kept", kept_);
    }
    noteNames(notes, "Matched by parameter", renamed_);
    for (const auto& [change, names] : adapted_) {
      noteNames(notes, "Adapted from " + change, names, names.size());
    }
    noteNames(notes, "Placed anew, as the saved axes do not make their tuples", moved_);
    noteNames(notes, "Overridden by flags", overridden_);
    noteNames(notes, "Dropped, as the model has no such op", dropped_);
    for (const std::string& misfit : llvm::ArrayRef(misfits_).take_front(kMostMisfits)) {
      notes.push_back("Dropped, as the op has changed: " + misfit + ".");
    }
    noteNames(notes, "Newly planned", new_);
    noteNames(notes, "Laid out anew, to suit their readers", relaid_);
  }

  const PlanRequest& request_;
  const Plan& saved_;
  const std::string& fileName_;
  Decisions& decisions_;
  const GraphFacts& graph_;
  bool isOnSavedMesh_;
  bool overridesExperts_;
  bool hasConvolutionsDot_ = false;  // Such a file is this model's, even if nothing in it suits.
  std::vector<const PlannedOp*> matches_;
  std::set<const PlannedOp*> keptEntries_;
  std::vector<std::string> kept_, renamed_, moved_, relaid_, overridden_, dropped_, misfits_, new_;
  std::map<std::string, std::vector<std::string>> adapted_;  // By the change.
};

}  // namespace

Mesh meshOf(const PlanRequest& request, int64_t stages) {
  const std::optional<Plan>& saved = request.checkpoint;
  if (saved && saved->knowsDevices && saved->devices() != request.devices &&
      !request.options.adaptStrategy) {
    std::string notes;
    for (const std::string& note : saved->notes) notes += "\n  " + note;
    refuse(request.checkpointName, " is a plan for ", saved->devices(),
           " devices, but --devices is ", request.devices,
           "; leave --devices out, or add --adapt-strategy for the nearest plan", notes);
  }
  // A checkpoint's axes mean something only on its own mesh.
  const int64_t devices = request.devices / stages;
  const bool keepsMesh = saved && saved->mesh.deviceCount() == devices &&
                         llvm::any_of(saved->ops, [](const PlannedOp& op) { return hasAxes(op); });
  return keepsMesh ? saved->mesh : meshFor(devices, request.cluster);
}

void applyCheckpoint(const PlanRequest& request, Decisions& decisions) {
  Loader(request, decisions).load();
}

}  // namespace partita::passes
