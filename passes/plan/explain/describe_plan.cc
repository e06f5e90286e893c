#include "passes/plan/explain/describe_plan.h"

#include "base/schedules/pipeline_simulator.h"
#include "ir/dialect/types.h"
#include "passes/plan/constraints/slice_counts.h"
#include "passes/plan/pricing/ledger.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

// A factor counts towards the declared dimension that it starts in.
Shape slicesOf(const Shape& shape, const Shape& factors, const Shape& counts) {
  if (shape == factors) return counts;
  Shape slices(shape.size(), 1);
  size_t dim = 0;
  int64_t before = 1;
  int64_t through = shape.empty() ? 1 : shape.front();
  for (auto [size, count] : llvm::zip(factors, counts)) {
    while (dim + 1 < shape.size() && through <= before) through *= shape[++dim];
    if (!shape.empty()) slices[dim] *= count;
    before *= size;
  }
  return slices;
}

class Describer {
 public:
  Describer(const std::vector<Decision>& decisions, const StepCharges& step,
            const SearchSpace& settled, const StageLoads& loads, Pricer& pricer)
      : decisions_(decisions),
        graph_(pricer.graph()),
        step_(step),
        settled_(settled),
        loads_(loads),
        pricer_(pricer),
        model_(pricer.model()),
        plan_{.mesh = model_.mesh(),
              .pipeline = loads.pipeline(),
              .cluster = model_.cluster(),
              .training = step.job} {}

  Plan describe() {
    for (size_t index = 0; index < graph_.ops.size(); ++index) addOp(index);
    for (auto [index, value] : llvm::enumerate(graph_.values)) {
      if (value.producer >= 0) {
        PlannedOp& op = plan_.ops[value.producer];
        op.transfers = transfersWithin(pricer_, step_, settled_, value.producer);
        for (const Transfer& transfer : op.transfers) {
          // It stands for all of a ring's messages, which travel beside its kernels.
          const bool isRing = transfer.kind == ReshardKind::Permute;
          if (!isRing) addCollective(transfer, op.name);
          communication_.at(value.parts.home, accountOf(transfer.phase)) +=
              model_.exposedSeconds(transfer.seconds, isRing ? transfer.seconds : 0);
        }
        op.reshardSeconds = addCharges(index, op.transfers);
        continue;
      }
      PlannedTensor tensor = tensorOf(value.op, value.op->getResult(0), index);
      if (value.isTrained()) addOptimizerState(index, tensor);
      addCharges(index, tensor.transfers);
      (value.kind == ValueFacts::Kind::Input ? plan_.inputs : plan_.parameters)
          .push_back(std::move(tensor));
    }
    for (auto [output, value] : graph_.outputs) {
      plan_.outputs.push_back(tensorOf(output, output.getValue(), value));
    }
    addTimes();
    if (step_.isPipelined) addChunks();
    addMemory();
    return std::move(plan_);
  }

 private:
  Catalog::LayoutId idIn(Catalog::ListId list) const {
    return pricer_.catalog().list(list).front();
  }
  const Layout& layoutIn(Catalog::ListId list) const {
    return pricer_.catalog().layout(idIn(list));
  }

  const UnitSet& unitsOf(int part) const { return graph_.parts[part].members.front(); }
  Shape stagesOf(int part) const {
    return step_.isPipelined ? loads_.stagesOf(unitsOf(part)) : Shape();
  }

  // Adds to the step, and returns the same in seconds.
  double spend(const Amount& amount, int part, Account account) {
    costs_.at(part, account) += amount.cost;
    return amount.cost / kCostsPerSecond;
  }

  void addOp(int index) {
    const OpFacts& op = graph_.ops[index];
    const std::optional<int64_t> block = ir::blockOf(op.op);
    plan_.blockCount = std::max(plan_.blockCount, block.value_or(-1) + 1);
    const ir::Strategy& strategy = layoutIn(settled_.ops[index]).dims;
    const Layout& held = layoutIn(settled_.values[op.result]);
    const ValueFacts& result = graph_.values[op.result];
    const Shape chunks = loads_.chunksOf(unitsOf(op.part));
    const auto secondsOf = [&](Phase phase) {
      const Catalog::LayoutId id = idIn(settled_.ops[index]);
      const solver::Cost putOff =
          phase == Phase::Backward ? pricer_.putOffCost(step_, index, id) : 0;
      return spend({pricer_.amountOf(step_, index, id, phase).cost - putOff}, op.part,
                   accountOf(phase)) +
             spend({putOff}, op.part, Account::Weights);
    };
    plan_.ops.push_back({.name = op.name,
                         .kind = op.kind,
                         .block = block,
                         .parameters = op.parameters,
                         .tuples = tuplesOf(op, countsOf(plan_.mesh, strategy)),
                         .source = decisions_[index].source,
                         .chosenBy = decisions_[index].chosenBy,
                         .factors = op.rule.toString(),
                         .sizes = op.rule.sizes,
                         .axes = strategy,
                         .held = held,
                         .seconds = secondsOf(Phase::Forward),
                         .backwardSeconds = secondsOf(Phase::Backward),
                         .resultBytes = pricer_.storedElements(result, held) * result.elementBytes,
                         .isSaved = step_.isSaved[index],
                         .experts = op.isGroupedDot() ? ir::toLetters(op.pairs->experts) : ""});
    if (step_.isPipelined && chunks.size() == 1) plan_.ops.back().chunk = chunks.front();
    for (int value : op.operands) {
      plan_.ops.back().reads.push_back(value == kMadeInPlace ? "" : graph_.values[value].name);
    }
  }

  PlannedTensor tensorOf(mlir::Operation* op, mlir::Value value, int index) const {
    Shape shape = op->getAttrOfType<mlir::DenseI64ArrayAttr>("shape").asArrayRef().vec();
    const Shape factors = index == kMadeInPlace ? ir::shapeOf(value) : graph_.values[index].shape;
    const Layout layout =
        index == kMadeInPlace ? Layout::whole(factors.size()) : layoutIn(settled_.values[index]);
    // The graph still has the whole batch.
    if (!llvm::isa<ir::ParameterOp>(op) && !shape.empty()) shape.front() /= step_.microbatches;
    const int64_t width = byteWidth(ir::dtypeOf(value));
    return {.name = ir::nameOf(op),
            .shape = shape,
            .slices = slicesOf(shape, factors, countsOf(plan_.mesh, layout.dims)),
            .factors = factors,
            .layout = layout,
            .bytes = bytesFor(model_.localElements(layout, factors),
                              index == kMadeInPlace ? static_cast<double>(width)
                                                    : graph_.values[index].bytesInPlaceOf(width)),
            .stages = index == kMadeInPlace ? Shape() : stagesOf(graph_.values[index].parts.home)};
  }

  void addOptimizerState(int index, PlannedTensor& tensor) const {
    const Layout& layout = layoutIn(settled_.optimizers[index]);
    tensor.isTrained = true;
    tensor.optimizerLayout = layout;
    tensor.optimizerSlices =
        slicesOf(tensor.shape, tensor.factors, countsOf(plan_.mesh, layout.dims));
    const ValueFacts& value = graph_.values[index];
    tensor.optimizerBytes =
        model_.localElements(layout, value.shape) * optimizerBytesOf(value, *step_.job);
    // Between microbatches a gradient may wait in the layout that it is made in.
    for (const Charge& charge : step_.charges[index]) {
      const Ends ends = endsOf(pricer_, settled_, index, charge);
      if (charge.memory != &MemoryUse::gradients || ends.place == ends.twin) continue;
      tensor.gradientBytes +=
          model_.localElements(pricer_.catalog().layout(ends.place), value.shape) *
          charge.elementBytes;
    }
  }

  void addCollective(const Transfer& transfer, const std::string& name, int64_t copies = 1) {
    const auto [known, isNew] = collectives_.try_emplace(
        {transfer.kind, transfer.groupSize, transfer.bytes}, plan_.collectives.size());
    if (isNew) {
      plan_.collectives.push_back({.kind = transfer.kind,
                                   .groupSize = transfer.groupSize,
                                   .bytes = transfer.bytes,
                                   .first = name});
    }
    plan_.collectives[known->second].count += copies * step_.timesOf(transfer.phase);
    plan_.collectives[known->second].seconds += static_cast<double>(copies) * transfer.seconds;
  }

  // Nothing moves unless the value's units lie on different stages.
  void addBetweenStages(int index, const Entry& entry, std::vector<Transfer>& transfers) {
    const Charge& charge = *entry.charge;
    const ValueFacts& value = graph_.values[index];
    const double seconds = spend(entry.amount, charge.part, charge.account);
    communication_.at(charge.part, charge.account) += seconds;
    const bool isMessage = charge.kind == Charge::Kind::Message;
    const int64_t group = isMessage ? 2 : std::ssize(stagesOf(charge.part));
    const int64_t copies = isMessage ? loads_.countOf(charge.part) : 1;
    if (group == 1 || copies == 0) return;
    const Layout& layout = layoutIn(pricer_.layoutsAt(charge.place, settled_));
    transfers.push_back({isMessage ? ReshardKind::Send : ReshardKind::AllReduce, charge.phase,
                         group, model_.localElements(layout, value.shape) * charge.elementBytes,
                         seconds});
    addCollective(transfers.back(), value.name, copies);
  }

  // Returns the time of the value's reshards.
  double addCharges(int index, std::vector<Transfer>& transfers) {
    const ValueFacts& value = graph_.values[index];
    double moving = 0;
    for (const Entry& entry : entriesOf(pricer_, step_, settled_, index)) {
      if (entry.charge->isBetweenStages()) {
        addBetweenStages(index, entry, transfers);
        continue;
      }
      const int part = entry.charge->part;
      const double seconds = spend(entry.amount, part, entry.charge->account);
      if (entry.charge->isMove()) {
        moving += seconds;
      } else if (entry.charge->phase == Phase::Update) {
        updates_.at(part, Account::Update) += seconds;
      } else if (value.mainUse) {
        plan_.ops[value.mainUse->op].backwardSeconds += seconds;
      }
      communication_.at(part, entry.charge->account) += entry.communicationSeconds;
      for (const Transfer& transfer : entry.transfers) addCollective(transfer, value.name);
      llvm::append_range(transfers, entry.transfers);
    }
    return moving;
  }

  void addTimes() {
    const ByPart busy = loads_.busyWeightsAt(costs_);
    plan_.stepSeconds = loads_.stepCostOf(costs_) / kCostsPerSecond;
    plan_.bubbleSeconds = std::max(plan_.stepSeconds - busy.dot(costs_) / kCostsPerSecond, 0.0);
    plan_.communicationSeconds = busy.dot(communication_);
    plan_.updateSeconds = busy.dot(updates_);
  }

  void addChunks() {
    const double scale = 1 / (static_cast<double>(step_.microbatches) * kCostsPerSecond);
    for (const ChunkSeconds& times : loads_.timesAt(costs_)) {
      const auto [forward, backward, message, weights] = times * scale;
      plan_.chunks.push_back({forward, backward, message, weights});
    }
  }

  // From the search's own terms, so that what is printed is what had to fit.
  void addMemory() {
    const PricedSpace priced = pricer_.price(step_, settled_);
    const solver::Choices choices(priced.choiceCounts.size());
    const StageMoment fullest = priced.peaksOf(choices, loads_).front().at;
    plan_.peakBytes = priced.memoryOf(choices, loads_.stages()[fullest.stage], fullest.moment);
    if (const int op = step_.workspaceOp(); op >= 0) {
      plan_.cluster.workspaceBytes +=
          pricer_.opCost(step_, op, idIn(settled_.ops[op]), Phase::Backward).workspaceBytes;
    }
    if (const int op = firstGroupedDotOf(graph_); op >= 0) {
      plan_.cluster.workspaceBytes +=
          groupBytesOf(graph_.ops[op], plan_.ops[op].axes, step_.isPipelined, model_);
    }
    std::vector<int64_t> stageOfPart;
    stageOfPart.reserve(graph_.parts.size());
    for (const Part& part : graph_.parts)
      stageOfPart.push_back(loads_.stagesOf(part.members.front()).front());
    for (auto [stage, memory] : llvm::enumerate(loads_.stages())) {
      const Shape bytes = priced.bytesOf(choices, memory);
      if (step_.isPipelined) plan_.stagePeakBytes.push_back(std::ranges::max(bytes));
      for (auto [index, op] : llvm::enumerate(plan_.ops)) {
        if (std::cmp_not_equal(stageOfPart[graph_.ops[index].part], stage)) continue;
        op.liveBytes = bytes[index];
        if (step_.job) op.backwardLiveBytes = bytes[step_.backwardMomentOf(index)];
      }
    }
  }

  const std::vector<Decision>& decisions_;
  const GraphFacts& graph_;
  const StepCharges& step_;
  const SearchSpace& settled_;
  const StageLoads& loads_;
  Pricer& pricer_;
  const CostModel& model_;
  Plan plan_;
  ByPart costs_{graph_.parts.size()};
  ByPart communication_ = costs_, updates_ = costs_;  // In seconds.
  std::map<std::tuple<ReshardKind, int64_t, int64_t>, size_t> collectives_;
};

}  // namespace

Plan describePlan(const std::vector<Decision>& decisions, const StepCharges& step,
                  const SearchSpace& settled, const StageLoads& loads, Pricer& pricer) {
  return Describer(decisions, step, settled, loads, pricer).describe();
}

}  // namespace partita::passes
