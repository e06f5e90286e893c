// The usual ways to split a model by hand, found from how its dimensions relate and never from
// names.

#include <set>

#include "base/support/error.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/types.h"
#include "ir/ops/attention_factors.h"
#include "passes/plan/constraints/expert_splits.h"
#include "passes/plan/constraints/slice_counts.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

using ir::FactorKind;
using Classes = std::vector<int>;

// Mesh axes for dimension classes.
class ClassSplits {
 public:
  ClassSplits(const GraphFacts& graph, const Mesh& mesh)
      : graph_(graph), mesh_(mesh), axes_(graph_.classes.size()) {}

  bool isSplit(int id) const { return !axes_[id].empty(); }

  // The classes act as one dimension.
  void split(const Classes& classes, Axes axes) {
    if (classes.empty()) return;
    const Shape counts = spreadCount(graph_, classes, mesh_.size(axes));
    for (auto [id, taken] : llvm::zip(classes, takeAxes(mesh_, axes, counts))) {
      if (!isSplit(id)) axes_[id] = taken;
    }
  }

  // Where two factors want one axis, a factor that passes through gets it.
  ir::Strategy strategyFor(const OpFacts& op) const {
    ir::Strategy strategy(op.classes.size());
    Axes used;
    for (FactorKind kind : {FactorKind::PassThrough, FactorKind::Reduced, FactorKind::Normalized}) {
      for (int factor : op.rule.ofKind(kind)) {
        const Axes& axes = axes_[op.classes[factor]];
        if (!ir::common(axes, used).empty()) continue;
        strategy[factor] = axes;
        used = ir::joined(std::move(used), axes);
      }
    }
    return strategy;
  }

 private:
  const GraphFacts& graph_;
  const Mesh& mesh_;
  std::vector<Axes> axes_;
};

// Megatron's split: heads, the vocabulary, and the columns of every other weight whose rows are not
// split already.
class TensorSplitter {
 public:
  TensorSplitter(const GraphFacts& graph, ClassSplits& splits, Axes axes, int64_t count)
      : graph_(graph), splits_(splits), axes_(std::move(axes)), count_(count) {}

  // Whether there was anything to split.
  bool run() {
    spareClasses();
    for (const OpFacts& op : graph_.ops) split(headsOf(op), 2);
    split(vocabulary(), count_);
    for (const OpFacts& op : graph_.ops) {
      if (llvm::isa<ir::DotOp, ir::ConvolutionOp>(op.op)) split(weightColumns(op), count_);
    }
    return hasSplit_ || llvm::any_of(graph_.expertLayers, [&](const ExpertLayer& layer) {
             return graph_.sizeOf(layer.inner) >= count_;
           });
  }

 private:
  bool isActivation(int value) const {
    return value != kMadeInPlace && graph_.values[value].dependsOnInputs;
  }
  bool isWeight(int value) const {
    return value != kMadeInPlace && !isActivation(value) &&
           graph_.values[value].dependsOnParameters;
  }

  static Classes headsOf(const OpFacts& op) {
    if (auto paged = llvm::dyn_cast<ir::PagedAttentionOp>(op.op)) {
      const ir::PagedFactors factors = ir::pagedFactorsOf(paged);
      return ir::pick(op.classes, ir::joined(factors.heads, factors.groups));
    }
    auto attention = llvm::dyn_cast<ir::AttentionOp>(op.op);
    if (!attention) return {};
    const ir::AttentionFactors factors = ir::factorsOf(attention);
    return ir::pick(op.classes, ir::joined(factors.shared, factors.groups));
  }

  // The heads that projections make, as opposed to parts of the residual stream.
  std::set<int> projectedHeads() const {
    std::set<int> heads, contracted;
    for (const OpFacts& op : graph_.ops) {
      if (llvm::isa<ir::DotOp>(op.op)) {
        for (int factor : op.rule.ofKind(FactorKind::Reduced))
          contracted.insert(op.classes[factor]);
      }
      for (int id : headsOf(op)) {
        if (!contracted.contains(id)) heads.insert(id);
      }
    }
    return heads;
  }

  // The inputs' own dimensions, the residual stream, the width of a head, and the experts.
  void spareClasses() {
    for (const ExpertLayer& layer : graph_.expertLayers)
      spared_.insert(layer.experts.begin(), layer.experts.end());
    for (const ValueFacts& value : graph_.values) {
      // A cache is an input, and has the heads.
      const bool isCache = llvm::any_of(value.uses, [&](const Use& use) {
        return llvm::isa<ir::PagedAttentionOp>(graph_.ops[use.op].op) &&
               (use.operand == ir::kKeyCache || use.operand == ir::kValueCache);
      });
      if (value.kind == ValueFacts::Kind::Input && !isCache)
        spared_.insert(value.classes.begin(), value.classes.end());
    }
    // A norm over all heads, or their slice of a packed projection, costs a collective. Attention
    // that every device repeats costs more.
    const std::set<int> heads = projectedHeads();
    const auto isHeads = [&](int id) { return heads.contains(id); };
    for (const OpFacts& op : graph_.ops) {
      if (llvm::isa<ir::SliceOp>(op.op) &&
          llvm::any_of(ir::pick(op.classes, op.rule.onlyInResult()), isHeads))
        continue;
      const bool mixes = llvm::isa<ir::NormOp, ir::ReduceOp>(op.op) ||
                         (llvm::isa<ir::DotOp>(op.op) && isActivation(op.operands[0]) &&
                          isActivation(op.operands[1]));
      for (auto [id, kind] : llvm::zip(op.classes, op.rule.kinds)) {
        if (llvm::isa<ir::NormOp>(op.op) && isHeads(id)) continue;
        if (kind == FactorKind::Whole || (mixes && kind != FactorKind::PassThrough))
          spared_.insert(id);
      }
    }
  }

  // The rows of the largest table that the inputs index.
  Classes vocabulary() const {
    Classes largest;
    for (const OpFacts& op : graph_.ops) {
      if (!llvm::isa<ir::GatherOp>(op.op) || !isWeight(op.operands[0]) ||
          !isActivation(op.operands[1]))
        continue;
      const Classes rows = ir::pick(op.classes, op.rule.onlyInOperand(0));
      if (graph_.sizeOf(rows) > graph_.sizeOf(largest)) largest = rows;
    }
    return largest;
  }

  Classes weightColumns(const OpFacts& dot) const {
    for (int side : {0, 1}) {
      if (!isWeight(dot.operands[side]) || !isActivation(dot.operands[1 - side])) continue;
      return ir::pick(dot.classes,
                      ir::without(dot.rule.operands[side], dot.rule.operands[1 - side]));
    }
    return {};
  }

  void split(Classes classes, int64_t leastSize) {
    std::erase_if(classes, [&](int id) { return spared_.contains(id); });
    if (graph_.sizeOf(classes) < leastSize) return;
    splits_.split(classes, axes_);
    hasSplit_ = true;
    // A weight that is split one way cannot use the same axes for another dimension.
    spared_.insert(classes.begin(), classes.end());
    std::erase_if(classes, [&](int id) { return !splits_.isSplit(id); });
    for (const ValueFacts& value : graph_.values) {
      if (value.kind != ValueFacts::Kind::Parameter) continue;
      if (llvm::none_of(value.classes, [&](int id) { return ir::has(classes, id); })) continue;
      spared_.insert(value.classes.begin(), value.classes.end());
    }
  }

  const GraphFacts& graph_;
  ClassSplits& splits_;
  Axes axes_;
  int64_t count_;
  std::set<int> spared_;
  bool hasSplit_ = false;
};

// Attention's query positions, or else what lies between an input's batch and its features.
std::set<Classes> sequencesOf(const GraphFacts& graph) {
  std::set<Classes> sequences;
  for (const OpFacts& op : graph.ops) {
    if (!llvm::isa<ir::AttentionOp>(op.op)) continue;
    sequences.insert(ir::without(ir::pick(op.classes, ir::axesOf(op.op)), graph.batch));
  }
  sequences.erase(Classes{});
  for (const ValueFacts& value : graph.values) {
    auto input = llvm::dyn_cast<ir::InputOp>(value.op);
    if (!input || !sequences.empty()) continue;
    const llvm::ArrayRef<int64_t> shape = input.getShape();
    const bool hasFeatures = llvm::isa<mlir::FloatType>(input.getType().getElementType());
    if (shape.size() < (hasFeatures ? 3 : 2)) continue;
    Classes second;
    int64_t before = 1;
    for (auto [id, size] : llvm::zip(value.classes, ir::shapeOf(input))) {
      if (size > 1 && before >= shape[0] && before < shape[0] * shape[1]) second.push_back(id);
      before *= size;
    }
    if (!second.empty()) sequences.insert(second);
  }
  return sequences;
}

// The ops that score the experts, and those that work only on what such ops give.
std::vector<bool> findRouterOps(const GraphFacts& graph) {
  Classes experts;
  for (const ExpertLayer& layer : graph.expertLayers) llvm::append_range(experts, layer.experts);
  std::vector<bool> isRouters;
  const auto isFromRouter = [&](int value) {
    return value != kMadeInPlace && graph.values[value].producer >= 0 &&
           isRouters[graph.values[value].producer];
  };
  for (const OpFacts& op : graph.ops) {
    const bool follows =
        llvm::any_of(op.operands, isFromRouter) && llvm::all_of(op.operands, [&](int value) {
          return value == kMadeInPlace || isFromRouter(value);
        });
    isRouters.push_back(op.expertLayer == kNoLayer &&
                        (follows || !ir::common(op.classes, experts).empty()));
  }
  return isRouters;
}

// Between its products a tensor-parallel group would repeat all work on the residual stream, and
// the routers'. It can split the sequence there instead.
void offerSequenceParallel(const Axes& axes, const std::vector<size_t>& ops, Decisions& decisions) {
  const GraphFacts& graph = decisions.graph;
  Classes widths;
  for (const OpFacts& op : graph.ops) {
    if (llvm::isa<ir::NormOp>(op.op))
      widths = ir::joined(widths, ir::pick(op.classes, op.normalized));
  }
  const std::set<Classes> sequences = sequencesOf(graph);
  const std::vector<bool> isRouters = findRouterOps(graph);
  for (size_t index : ops) {
    const OpFacts& op = graph.ops[index];
    ir::Strategy strategy = *decisions.ops[index].axes;
    const bool isRepeated = ir::common(Layout{strategy}.usedAxes(), axes).empty();
    const bool isLight = op.kernel.kind == ir::KernelKind::Pointwise ||
                         op.kernel.kind == ir::KernelKind::View ||
                         llvm::isa<ir::NormOp, ir::DropoutOp>(op.op);
    const bool isOnStream = isLight && !ir::common(op.classes, widths).empty();
    if (!isRepeated || !graph.values[op.result].dependsOnInputs ||
        !(isOnStream || isRouters[index]))
      continue;
    const ir::Factors free = op.rule.ofKind(FactorKind::PassThrough);
    const auto along = llvm::find_if(free, [&](int factor) {
      return llvm::any_of(sequences,
                          [&](const Classes& some) { return some.back() == op.classes[factor]; });
    });
    if (along == free.end() || op.rule.sizes[*along] == 1) continue;
    llvm::append_range(strategy[*along], axes);
    decisions.alongSequence.emplace_back(index, std::move(strategy));
  }
}

// The loss is split like a head that is pinned, so that the logits need not move.
std::vector<bool> findLossAfterPin(const Decisions& decisions) {
  const GraphFacts& graph = decisions.graph;
  std::vector<bool> follows(graph.ops.size());
  for (const ValueFacts& value : graph.values) {
    if (!value.isLogits || (decisions.ops[value.producer].isOpen() && !follows[value.producer]))
      continue;
    for (const Use& use : value.uses) follows[use.op] = true;
  }
  return follows;
}

void noteRepeatedWork(int64_t devices, Decisions& decisions) {
  const int64_t rows = decisions.graph.sizeOf(decisions.graph.batch);
  if (rows >= devices) return;
  decisions.notes.push_back(concat("The batch has ", rows, rows == 1 ? " row" : " rows", " for ",
                                   devices, " slices, so some devices add nothing."));
}

// Where a reshape has hidden the batch, the first dimension of an activation stands in for it.
Classes batchOf(const GraphFacts& graph, const OpFacts& op) {
  if (graph.batch.empty() || !ir::common(op.classes, graph.batch).empty()) return graph.batch;
  for (auto [value, dims] : llvm::zip(op.operands, op.declared)) {
    if (value == kMadeInPlace || !graph.values[value].dependsOnInputs || dims.empty()) continue;
    return ir::pick(op.classes, ir::common(dims.front(), op.rule.ofKind(FactorKind::PassThrough)));
  }
  return {};
}

}  // namespace

std::vector<ir::Strategy> strategiesFor(const Roles& roles, const GraphFacts& graph,
                                        const Mesh& mesh) {
  ClassSplits splits(graph, mesh);
  splits.split(graph.batch, roles.batch);
  if (!roles.sequence.empty()) {
    for (const Classes& sequence : sequencesOf(graph)) splits.split(sequence, roles.sequence);
  }
  if (!roles.tensor.empty())
    TensorSplitter(graph, splits, roles.tensor, mesh.size(roles.tensor)).run();
  std::vector<ir::Strategy> strategies;
  strategies.reserve(graph.ops.size());
  for (const OpFacts& op : graph.ops) strategies.push_back(splits.strategyFor(op));
  return strategies;
}

int64_t sequenceLengthOf(const GraphFacts& graph) {
  std::optional<int64_t> shortest;
  for (const Classes& sequence : sequencesOf(graph)) {
    const int64_t length = graph.sizeOf(sequence);
    shortest = std::min(shortest.value_or(length), length);
  }
  return shortest.value_or(1);
}

std::string recipeFlagsOf(const PlanRequest& request) {
  std::string flags = request.options.tensorParallel
                          ? concat("--tensor-parallel ", *request.options.tensorParallel)
                          : "";
  if (request.options.contextParallel)
    flags +=
        concat(flags.empty() ? "" : " ", "--context-parallel ", *request.options.contextParallel);
  return flags;
}

void applyRecipe(const PlanRequest& request, Decisions& decisions) {
  const GraphFacts& graph = decisions.graph;
  const Mesh& mesh = decisions.mesh;
  const int64_t tensor = request.options.tensorParallel.value_or(1);
  const int64_t context = request.options.contextParallel.value_or(1);
  const std::string flags = recipeFlagsOf(request);

  // Tensor parallelism communicates most, so it gets the nearest devices.
  Roles roles{.batch = mesh.allAxes()};
  roles.tensor = takeAxes(mesh, roles.batch, tensor);
  roles.sequence = takeAxes(mesh, roles.batch, context);
  noteRepeatedWork(mesh.size(roles.batch), decisions);
  if (context > 1 && sequencesOf(graph).empty())
    refuse(flags, ": the model has no sequence to split; drop --context-parallel");
  if (!hasTensorParallelRecipe(graph, tensor)) {
    refuse(flags, ": the model has no heads or weight columns to split ", tensor,
           " ways; drop --tensor-parallel, or pin ops with --shard");
  }

  const std::vector<ir::Strategy> strategies = strategiesFor(roles, graph, mesh);
  std::vector<std::string> exceptions;
  std::vector<size_t> taken;
  for (auto [index, op, decision] : llvm::enumerate(graph.ops, decisions.ops)) {
    if (!decision.isOpen()) {
      exceptions.push_back(op.name);
    } else if (op.expertLayer == kNoLayer) {
      taken.push_back(index);
      decision = Decision::byAxes(strategies[index], Source::User);
    }
  }
  applyExpertRoles(roles, decisions);
  if (request.training && tensor > 1) offerSequenceParallel(roles.tensor, taken, decisions);
  if (exceptions.empty()) return;
  decisions.notes.push_back(
      concat("--shard takes the place of ", flags, " for ", listOfNames(exceptions), "."));
}

bool hasTensorParallelRecipe(const GraphFacts& graph, int64_t ways) {
  const Mesh mesh{primeFactorsOf(ways)};
  ClassSplits splits(graph, mesh);
  return ways == 1 || TensorSplitter(graph, splits, mesh.allAxes(), ways).run();
}

void holdEndsOfGenerationWhole(Decisions& decisions) {
  for (auto [value, held] : llvm::zip(decisions.graph.values, decisions.held)) {
    if (value.isOutput || (value.kind == ValueFacts::Kind::Input && value.shape.size() == 1))
      held = Layout::whole(value.shape.size());
  }
}

void applyDataParallel(Decisions& decisions) {
  if (llvm::none_of(decisions.ops, std::mem_fn(&Decision::isOpen))) return;
  noteRepeatedWork(decisions.mesh.deviceCount(), decisions);
  std::map<Classes, ClassSplits> splitsByBatch;
  if (decisions.expertWays > 1) applyExpertRoles({.batch = decisions.mesh.allAxes()}, decisions);
  std::vector<bool> followsPin = findLossAfterPin(decisions);
  for (size_t op = 0; op < followsPin.size(); ++op)
    followsPin[op] = followsPin[op] || followsPinnedOp(decisions, op);
  for (auto [index, op, decision] : llvm::enumerate(decisions.graph.ops, decisions.ops)) {
    if (!decision.isOpen()) continue;
    if (followsPin[index]) {
      decision.source = decision.chosenBy = Source::Default;
      continue;
    }
    const auto [known, isNew] =
        splitsByBatch.try_emplace(batchOf(decisions.graph, op), decisions.graph, decisions.mesh);
    if (isNew) known->second.split(known->first, decisions.mesh.allAxes());
    decision = Decision::byAxes(known->second.strategyFor(op), Source::Default);
  }
}

}  // namespace partita::passes
