#include "passes/plan/describe_plan.h"

#include "ir/types.h"
#include "passes/plan/op_cost.h"
#include "passes/plan/slice_counts.h"
#include "strategy/mesh.h"

namespace partita::passes {
namespace {

using LayoutId = Catalog::LayoutId;
using Item = PricedSpace::Item::Kind;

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
  Describer(const Decisions& decisions, const Assignment& assignment, Catalog& catalog,
            Pricer& pricer)
      : decisions_(decisions),
        graph_(decisions.graph),
        assignment_(assignment),
        catalog_(catalog),
        pricer_(pricer),
        model_(pricer.model()),
        plan_{.mesh = model_.mesh(), .cluster = model_.cluster()} {}

  Plan describe() {
    for (size_t index = 0; index < graph_.ops.size(); ++index) addOp(index);
    for (auto [index, value] : llvm::enumerate(graph_.values)) {
      if (value.kind != ValueFacts::Kind::Result) {
        (value.kind == ValueFacts::Kind::Input ? plan_.inputs : plan_.parameters)
            .push_back(tensorOf(value.op, value.op->getResult(0), index));
      }
      addCollectives(index);
    }
    for (auto [output, value] : graph_.outputs) {
      plan_.outputs.push_back(tensorOf(output, output.getValue(), value));
    }
    addCosts();
    return std::move(plan_);
  }

 private:
  const ir::Strategy& strategyOf(int op) const { return catalog_.layout(assignment_.ops[op]).dims; }

  void addOp(int index) {
    const OpFacts& op = graph_.ops[index];
    const std::optional<int64_t> block = ir::blockOf(op.op);
    plan_.blockCount = std::max(plan_.blockCount, block.value_or(-1) + 1);
    plan_.ops.push_back({.name = op.name,
                         .kind = op.kind,
                         .block = block,
                         .parameters = op.parameters,
                         .tuples = tuplesOf(op, countsOf(plan_.mesh, strategyOf(index))),
                         .source = decisions_.ops[index].source,
                         .chosenBy = decisions_.ops[index].chosenBy,
                         .factors = op.rule.toString(),
                         .sizes = op.rule.sizes,
                         .axes = strategyOf(index),
                         .held = catalog_.layout(assignment_.values[op.result])});
  }

  PlannedTensor tensorOf(mlir::Operation* op, mlir::Value value, int index) const {
    const Shape shape = op->getAttrOfType<mlir::DenseI64ArrayAttr>("shape").asArrayRef().vec();
    const Shape factors = ir::shapeOf(value);
    const Layout layout = index == kMadeInPlace ? Layout::whole(factors.size())
                                                : catalog_.layout(assignment_.values[index]);
    return {ir::nameOf(op),
            shape,
            slicesOf(shape, factors, countsOf(plan_.mesh, layout.dims)),
            factors,
            layout,
            model_.localElements(layout, factors) * byteWidth(ir::dtypeOf(value))};
  }

  void addCollective(ReshardKind kind, const Axes& group, int64_t bytes, const std::string& name) {
    const int64_t size = plan_.mesh.size(group);
    const auto [known, isNew] =
        collectives_.try_emplace({kind, size, bytes}, plan_.collectives.size());
    if (isNew)
      plan_.collectives.push_back({.kind = kind, .groupSize = size, .bytes = bytes, .first = name});
    const double seconds = model_.collectiveSeconds(kind, group, bytes);
    ++plan_.collectives[known->second].count;
    plan_.collectives[known->second].seconds += seconds;
    plan_.communicationSeconds += seconds;
  }

  void addCollectives(int index) {
    const ValueFacts& value = graph_.values[index];
    // As in the partitioner, reshards of one value share the steps that they start with.
    std::map<std::pair<int, Layout>, int> copies;
    const auto reshard = [&](int copy, LayoutId from, LayoutId to) {
      for (const RouteStep& route : pricer_.route(from, to)) {
        const auto [known, isNew] = copies.try_emplace({copy, route.to}, copies.size() + 1);
        copy = known->second;
        if (!isNew || route.step.kind == ReshardKind::Slice) continue;
        const StepCost cost = model_.stepCost(route, value.shape, value.elementBytes);
        addCollective(route.step.kind, route.step.group, std::max(cost.fromBytes, cost.toBytes),
                      value.name);
      }
      return copy;
    };
    const LayoutId held = assignment_.values[index];
    int heldCopy = 0;
    if (value.producer >= 0) {
      const OpFacts& op = graph_.ops[value.producer];
      const OpCost cost = costOf(op, strategyOf(value.producer), model_);
      for (int64_t bytes : cost.allReducedBytes)
        addCollective(ReshardKind::AllReduce, cost.group, bytes, op.name);
      heldCopy = reshard(0, catalog_.idOf(op.rule.resultLayout(strategyOf(value.producer))), held);
    }
    for (const Use& use : value.uses) {
      reshard(
          heldCopy, held,
          catalog_.idOf(graph_.ops[use.op].rule.operandLayout(use.operand, strategyOf(use.op))));
    }
  }

  // From the solver's own terms, so that what is printed is what was minimised.
  void addCosts() {
    SearchSpace settled;
    for (LayoutId id : assignment_.ops) settled.ops.push_back(catalog_.setOf({id}));
    for (LayoutId id : assignment_.values) settled.values.push_back(catalog_.setOf({id}));
    const PricedSpace priced = pricer_.price(settled);
    const solver::Problem& problem = priced.problem;
    const solver::Point point =
        solver::evaluate(problem, solver::Choices(problem.choiceCounts.size()));
    plan_.stepSeconds = point.cost / kCostsPerSecond;
    const auto fullest = std::ranges::max_element(point.bytes) - point.bytes.begin();
    for (auto [term, item] : llvm::zip(problem.terms, priced.items)) {
      const double seconds = problem.costOf(term, point.choices) / kCostsPerSecond;
      if (item.kind == Item::Op) plan_.ops[item.index].seconds = seconds;
      if (item.kind == Item::Reshard && graph_.values[item.index].producer >= 0) {
        plan_.ops[graph_.values[item.index].producer].reshardSeconds += seconds;
      }
      if (term.begin <= fullest && fullest < term.end)
        memoryOf(item) += problem.bytesOf(term, point.choices);
    }
  }

  int64_t& memoryOf(const PricedSpace::Item& item) {
    MemoryUse& use = plan_.peakBytes;
    if (item.kind == Item::Reshard || item.kind == Item::Workspace) return use.staging;
    const bool isWeight =
        item.kind == Item::Constants ||
        (item.kind == Item::Held && graph_.values[item.index].kind == ValueFacts::Kind::Parameter);
    return isWeight ? use.weights : use.activations;
  }

  const Decisions& decisions_;
  const GraphFacts& graph_;
  const Assignment& assignment_;
  Catalog& catalog_;
  Pricer& pricer_;
  const CostModel& model_;
  Plan plan_;
  std::map<std::tuple<ReshardKind, int64_t, int64_t>, size_t> collectives_;
};

}  // namespace

Plan describePlan(const Decisions& decisions, const Assignment& assignment, Catalog& catalog,
                  Pricer& pricer) {
  return Describer(decisions, assignment, catalog, pricer).describe();
}

}  // namespace partita::passes
