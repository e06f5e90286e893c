#include "passes/plan/plan_graph.h"

#include <chrono>

#include "base/error.h"
#include "base/files.h"
#include "passes/plan/describe_plan.h"
#include "strategy/mesh.h"
#include "strategy/solver/solver.h"

namespace partita::passes {
namespace {

void checkRequest(const PlanRequest& request) {
  if (request.devices < 1 || request.devices > kMaxDevices) {
    refuse("--devices ", request.devices, ": use a count from 1 to ", kMaxDevices);
  }
  if (request.memoryLimit && *request.memoryLimit < 1) {
    refuse("--memory-limit ", *request.memoryLimit, ": use a size such as 40GiB");
  }
  if (const std::string fault = findFault(request.cluster); !fault.empty()) {
    refuse("the cluster ", printable(request.cluster.name), " is unusable: ", fault);
  }
  const char* other = !request.pins.empty()                     ? "--shard"
                      : request.tensorParallel.value_or(1) > 1  ? "--tensor-parallel"
                      : request.contextParallel.value_or(1) > 1 ? "--context-parallel"
                      : request.randomSeed                      ? "--random-strategy"
                                                                : nullptr;
  if (request.mode == PlanMode::DataParallel && other != nullptr) {
    refuse("--mode data-parallel takes no ", other, "; use --mode semi-auto");
  }
}

Decisions decide(mlir::ModuleOp graph, const GraphFacts& facts, const PlanRequest& request) {
  Decisions decisions(facts, meshOf(request));
  applyShardFlags(request.pins, decisions);
  if (request.tensorParallel || request.contextParallel) applyRecipe(request, decisions);
  if (request.checkpoint) applyCheckpoint(request, decisions);
  applyModelPins(graph, decisions);
  if (request.randomSeed) {
    if (!decisions.ops.empty() && llvm::none_of(decisions.ops, std::mem_fn(&Decision::isOpen))) {
      decisions.notes.emplace_back("--random-strategy draws nothing, as every op has a strategy.");
    }
    drawStrategies(*request.randomSeed, decisions);
  }
  if (request.mode != PlanMode::Auto) applyDataParallel(decisions);
  return decisions;
}

class Planner {
 public:
  Planner(Decisions decisions, const PlanRequest& request)
      : decisions_(std::move(decisions)),
        graph_(decisions_.graph),
        request_(request),
        limit_(request.memoryLimit.value_or(request.cluster.memoryBytes)),
        catalog_(decisions_.mesh),
        pricer_(graph_, CostModel(request.cluster, decisions_.mesh), catalog_) {}

  Plan plan() {
    Plan plan = search();
    if (request_.randomSeed && request_.devices > 1 && plan.collectives.empty())
      forceCollective(plan);
    if (plan.peakBytes.total() > limit_) refuseForMemory(plan);
    plan.notes = decisions_.notes;
    return plan;
  }

 private:
  // The fastest plan that fits, or else the one that needs least memory.
  Plan search() {
    const bool isOpen = llvm::any_of(decisions_.ops, std::mem_fn(&Decision::isOpen));
    solver::Options options{.memoryLimit = limit_};
    solver::Cost bound = solver::kInfinite;
    int64_t leastPeak = std::numeric_limits<int64_t>::max();
    Assignment best;
    for (const Grouping& grouping :
         isOpen ? groupingsOf(decisions_.mesh) : std::vector<Grouping>(1)) {
      const SearchSpace space = searchSpaceFor(decisions_, grouping, catalog_);
      const PricedSpace priced = pricer_.price(space);
      const auto [point, lowerBound] = solver::solve(priced.problem, options);
      bound = std::min(bound, lowerBound);
      const bool fits = point.peak <= limit_;
      if (fits ? point.cost >= options.cutoff : point.peak >= leastPeak) continue;
      if (fits) options.cutoff = point.cost;
      leastPeak = std::min(leastPeak, point.peak);
      best = {chosen(space.ops, priced.opNodes, point),
              chosen(space.values, priced.valueNodes, point)};
    }
    Plan plan = describePlan(decisions_, best, catalog_, pricer_);
    plan.search = {.lowerBoundSeconds = bound / kCostsPerSecond};
    return plan;
  }

  std::vector<Catalog::LayoutId> chosen(const std::vector<Catalog::ListId>& lists,
                                        const std::vector<int>& nodes,
                                        const solver::Point& point) const {
    std::vector<Catalog::LayoutId> ids;
    for (auto [list, node] : llvm::zip(lists, nodes))
      ids.push_back(catalog_.list(list)[point.choices[node]]);
    return ids;
  }

  // A draw may happen to need no collective. Holding a split result whole needs one, and so does
  // holding split what a reader wants whole.
  void forceCollective(Plan& plan) {
    for (size_t index = graph_.values.size(); index-- > 0;) {
      const ValueFacts& value = graph_.values[index];
      if (value.shape.empty()) continue;
      Layout held = Layout::whole(value.shape.size());
      const auto isSplit = [](const Layout& layout) { return !layout.usedAxes().empty(); };
      if (value.producer < 0 || !isSplit(plan.ops[value.producer].held)) {
        const bool isWantedWhole = llvm::any_of(value.uses, [&](const Use& use) {
          return graph_.ops[use.op]
              .rule.operandLayout(use.operand, plan.ops[use.op].axes)
              .dims.front()
              .empty();
        });
        if (!isWantedWhole) continue;
        held.dims.front() = decisions_.mesh.allAxes();
      }
      const std::optional<Layout> before = std::exchange(decisions_.held[index], held);
      if (Plan forced = search(); !forced.collectives.empty()) {
        plan = std::move(forced);
        return;
      }
      decisions_.held[index] = before;
    }
    decisions_.notes.emplace_back("The model has nothing that a collective could move.");
  }

  [[noreturn]] void refuseForMemory(const Plan& leanest) const {
    const MemoryUse& use = leanest.peakBytes;
    std::vector<std::pair<int64_t, std::string>> tensors;
    for (const PlannedTensor& tensor :
         llvm::concat<const PlannedTensor>(leanest.parameters, leanest.inputs)) {
      tensors.emplace_back(tensor.bytes, tensor.name);
    }
    for (auto [op, facts] : llvm::zip(leanest.ops, graph_.ops)) {
      const ValueFacts& result = graph_.values[facts.result];
      tensors.emplace_back(
          pricer_.model().localElements(op.held, result.shape) * result.elementBytes,
          "the result of " + op.name);
    }
    std::ranges::sort(tensors, std::greater());
    std::vector<std::string> largest;
    for (const auto& [bytes, name] : llvm::ArrayRef(tensors).take_front(3)) {
      largest.push_back(concat(name, " (", formatBytes(bytes), ")"));
    }
    const bool isPinned = !llvm::all_of(decisions_.ops, std::mem_fn(&Decision::isOpen));
    refuse("no plan fits ",
           request_.memoryLimit ? "--memory-limit " + formatBytes(limit_)
                                : concat("the ", formatBytes(limit_), " of one ",
                                         printable(request_.cluster.name), " device"),
           "; the least that would do is ", formatBytes(use.total()), " (", use.total(), " bytes)",
           "\n  weights take ", formatBytes(use.weights), ", activations ",
           formatBytes(use.activations), " and staging ", formatBytes(use.staging),
           largest.empty() ? "" : "\n  the largest tensors are " + listOfNames(largest),
           "\n  try more --devices, ", request_.dtype == DType::F32 ? "--dtype bf16, " : "",
           isPinned && request_.devices > 1 ? "leaving more ops to the search, " : "",
           "smaller dimensions or a higher --memory-limit");
  }

  Decisions decisions_;
  const GraphFacts& graph_;
  const PlanRequest& request_;
  int64_t limit_;
  Catalog catalog_;
  Pricer pricer_;
};

void annotate(mlir::ModuleOp graph, const GraphFacts& facts, const Plan& plan) {
  ir::setMesh(graph, plan.mesh);
  for (auto [op, planned] : llvm::zip(facts.ops, plan.ops)) {
    ir::setStrategy(op.op, planned.axes);
    ir::setHeldLayout(op.op, planned.held);
  }
  const auto hold = [](const auto& ops, const std::vector<PlannedTensor>& tensors) {
    for (auto [op, tensor] : llvm::zip(ops, tensors)) ir::setHeldLayout(op, tensor.layout);
  };
  mlir::Block& body = ir::bodyOf(graph);
  hold(body.getOps<ir::InputOp>(), plan.inputs);
  hold(body.getOps<ir::ParameterOp>(), plan.parameters);
  hold(body.getOps<ir::OutputOp>(), plan.outputs);
}

}  // namespace

Plan planGraph(mlir::ModuleOp graph, const PlanRequest& request) {
  const auto start = std::chrono::steady_clock::now();
  checkRequest(request);
  const GraphFacts facts = gatherFacts(graph);
  Plan plan = Planner(decide(graph, facts, request), request).plan();
  plan.dims = request.dims;
  plan.dtype = request.dtype;
  plan.training = request.training;
  if (plan.training) {
    plan.training->zero = plan.training->zero.value_or(0);
    plan.training->recompute = plan.training->recompute.value_or(Recompute::None);
  }
  annotate(graph, facts, plan);
  plan.search->seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (request.mode != PlanMode::Auto) plan.search.reset();
  return plan;
}

}  // namespace partita::passes
