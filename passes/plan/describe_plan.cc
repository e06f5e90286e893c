#include "passes/plan/describe_plan.h"

#include "ir/types.h"
#include "passes/plan/ledger.h"
#include "passes/plan/slice_counts.h"
#include "strategy/mesh.h"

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
  Describer(const Decisions& decisions, const Step& step, const SearchSpace& settled,
            Pricer& pricer)
      : decisions_(decisions),
        graph_(decisions.graph),
        step_(step),
        settled_(settled),
        pricer_(pricer),
        model_(pricer.model()),
        plan_{.mesh = model_.mesh(), .cluster = model_.cluster(), .training = step.job} {}

  Plan describe() {
    for (size_t index = 0; index < graph_.ops.size(); ++index) addOp(index);
    for (auto [index, value] : llvm::enumerate(graph_.values)) {
      if (value.producer >= 0) {
        PlannedOp& op = plan_.ops[value.producer];
        op.transfers = transfersWithin(pricer_, step_, settled_, value.producer);
        for (const Transfer& transfer : op.transfers) {
          addCollective(transfer, op.name);
          plan_.communicationSeconds += transfer.seconds;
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
    plan_.stepSeconds = cost_ / kCostsPerSecond;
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

  // Adds to the step, and returns the same in seconds.
  double spend(const Amount& amount) {
    cost_ += amount.cost;
    return amount.cost / kCostsPerSecond;
  }

  void addOp(int index) {
    const OpFacts& op = graph_.ops[index];
    const std::optional<int64_t> block = ir::blockOf(op.op);
    plan_.blockCount = std::max(plan_.blockCount, block.value_or(-1) + 1);
    const ir::Strategy& strategy = layoutIn(settled_.ops[index]).dims;
    const Layout& held = layoutIn(settled_.values[op.result]);
    const ValueFacts& result = graph_.values[op.result];
    const auto secondsOf = [&](Phase phase) {
      return spend(pricer_.amountOf(step_, index, idIn(settled_.ops[index]), phase));
    };
    plan_.ops.push_back(
        {.name = op.name,
         .kind = op.kind,
         .block = block,
         .parameters = op.parameters,
         .tuples = tuplesOf(op, countsOf(plan_.mesh, strategy)),
         .source = decisions_.ops[index].source,
         .chosenBy = decisions_.ops[index].chosenBy,
         .factors = op.rule.toString(),
         .sizes = op.rule.sizes,
         .axes = strategy,
         .held = held,
         .seconds = secondsOf(Phase::Forward),
         .backwardSeconds = secondsOf(Phase::Backward),
         .resultBytes = model_.localElements(held, result.shape) * result.elementBytes,
         .isSaved = step_.isSaved[index]});
    for (int value : op.operands) {
      plan_.ops.back().reads.push_back(value == kMadeInPlace ? "" : graph_.values[value].name);
    }
  }

  PlannedTensor tensorOf(mlir::Operation* op, mlir::Value value, int index) const {
    const Shape shape = op->getAttrOfType<mlir::DenseI64ArrayAttr>("shape").asArrayRef().vec();
    const Shape factors = ir::shapeOf(value);
    const Layout layout =
        index == kMadeInPlace ? Layout::whole(factors.size()) : layoutIn(settled_.values[index]);
    return {ir::nameOf(op),
            shape,
            slicesOf(shape, factors, countsOf(plan_.mesh, layout.dims)),
            factors,
            layout,
            model_.localElements(layout, factors) * byteWidth(ir::dtypeOf(value))};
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

  void addCollective(const Transfer& transfer, const std::string& name) {
    const auto [known, isNew] = collectives_.try_emplace(
        {transfer.kind, transfer.groupSize, transfer.bytes}, plan_.collectives.size());
    if (isNew) {
      plan_.collectives.push_back({.kind = transfer.kind,
                                   .groupSize = transfer.groupSize,
                                   .bytes = transfer.bytes,
                                   .first = name});
    }
    plan_.collectives[known->second].count += step_.timesOf(transfer.phase);
    plan_.collectives[known->second].seconds += transfer.seconds;
  }

  // Returns the time of the value's reshards.
  double addCharges(int index, std::vector<Transfer>& transfers) {
    const ValueFacts& value = graph_.values[index];
    double moving = 0;
    for (const Entry& entry : entriesOf(pricer_, step_, settled_, index)) {
      const double seconds = spend(entry.amount);
      if (entry.charge->isMove()) {
        moving += seconds;
      } else if (entry.charge->phase == Phase::Update) {
        plan_.updateSeconds += seconds;
      } else if (value.mainUse) {
        plan_.ops[value.mainUse->op].backwardSeconds += seconds;
      }
      plan_.communicationSeconds += entry.communicationSeconds;
      for (const Transfer& transfer : entry.transfers) addCollective(transfer, value.name);
      llvm::append_range(transfers, entry.transfers);
    }
    return moving;
  }

  // From the solver's own terms, so that what is printed is what had to fit.
  void addMemory() {
    const PricedSpace priced = pricer_.price(step_, settled_);
    const solver::Problem& problem = priced.problem;
    const solver::Point point =
        solver::evaluate(problem, solver::Choices(problem.choiceCounts.size()));
    const auto fullest = std::ranges::max_element(point.bytes) - point.bytes.begin();
    for (auto [term, memory] : llvm::zip(problem.terms, priced.memories)) {
      if (term.begin <= fullest && fullest < term.end)
        plan_.peakBytes.*memory += problem.bytesOf(term, point.choices);
    }
    for (auto [index, op] : llvm::enumerate(plan_.ops)) {
      op.liveBytes = point.bytes[index];
      if (step_.job) op.backwardLiveBytes = point.bytes[step_.backwardMomentOf(index)];
    }
  }

  const Decisions& decisions_;
  const GraphFacts& graph_;
  const Step& step_;
  const SearchSpace& settled_;
  Pricer& pricer_;
  const CostModel& model_;
  Plan plan_;
  solver::Cost cost_ = 0;
  std::map<std::tuple<ReshardKind, int64_t, int64_t>, size_t> collectives_;
};

}  // namespace

Plan describePlan(const Decisions& decisions, const Step& step, const SearchSpace& settled,
                  Pricer& pricer) {
  return Describer(decisions, step, settled, pricer).describe();
}

}  // namespace partita::passes
