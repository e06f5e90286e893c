#include "passes/plan/constraints/context_attention.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/ops/attention_factors.h"
#include "strategy/plan/mesh.h"
#include "strategy/plan/parallelism.h"

namespace partita::passes {
namespace {

bool isAttention(const OpFacts& op) { return llvm::isa<ir::AttentionOp>(op.op); }

bool trainsMask(const GraphFacts& graph, const OpFacts& op) {
  const size_t mask = ir::AttentionOp::kMask;
  return op.operands.size() > mask && op.operands[mask] != kMadeInPlace &&
         graph.values[op.operands[mask]].hasGradient;
}

ir::Factors withoutBatch(const GraphFacts& graph, const OpFacts& op, ir::Factors factors) {
  std::erase_if(factors, [&](int factor) { return ir::has(graph.batch, op.classes[factor]); });
  return factors;
}

// Those of the keys come first, as splitting the others copies the keys.
ir::Factors headsOf(const GraphFacts& graph, const OpFacts& op) {
  const ir::AttentionFactors factors = ir::factorsOf(op.op);
  return withoutBatch(graph, op, ir::joined(factors.shared, factors.groups));
}

// Takes the axes that split the queries' positions out of the strategy.
Axes takeSequence(const GraphFacts& graph, const OpFacts& op, ir::Strategy& strategy) {
  Axes axes;
  for (int factor : withoutBatch(graph, op, ir::axesOf(op.op)))
    llvm::append_range(axes, std::exchange(strategy[factor], {}));
  return axes;
}

// The axes go last, where an all-to-all puts them.
std::optional<ir::Strategy> overHeads(const Mesh& mesh, const OpFacts& op, const ir::Factors& heads,
                                      ir::Strategy strategy, const Axes& axes) {
  for (int axis : axes) {
    const auto taker = llvm::find_if(heads, [&](int factor) {
      return op.rule.sizes[factor] % (mesh.size(strategy[factor]) * mesh.sizes[axis]) == 0;
    });
    if (taker == heads.end()) return std::nullopt;
    strategy[*taker].push_back(axis);
  }
  return strategy;
}

// The nearest axes of a ring go to the heads of the keys, as far as those divide. The ring that is
// left is shorter, and where it crosses a network, all ranks do and not just one in each node.
std::optional<ir::Strategy> shortened(const GraphFacts& graph, const Mesh& mesh, const OpFacts& op,
                                      const ir::Strategy& gathering) {
  const ir::Factors heads = withoutBatch(graph, op, ir::factorsOf(op.op).shared);
  const Axes& sequence = gathering[op.rule.ring->staying];
  for (auto near = sequence.begin(); near != sequence.end(); ++near) {
    ir::Strategy far = gathering;
    far[op.rule.ring->staying].assign(sequence.begin(), near);
    if (const auto both = overHeads(mesh, op, heads, far, {near, sequence.end()}))
      return op.rule.asRing(*both);
  }
  return std::nullopt;
}

bool maySplitSequence(const PlanRequest& request) {
  const v1::PlanOptions& options = request.options;
  if (options.contextParallel || options.tensorParallel)
    return options.contextParallel.value_or(1) > 1;
  return request.devices > 1 &&
         (options.mode == Mode::Auto || options.randomStrategy || request.checkpoint);
}

// `strategy` is the op's under --context-parallel. Empty if there is none.
std::string findFault(const GraphFacts& graph, const Mesh& mesh, const OpFacts& op,
                      const ir::Strategy& strategy, ContextAttention way) {
  ir::Strategy whole = strategy;
  const Axes sequence = takeSequence(graph, op, whole);
  if (sequence.empty()) return "";
  const bool rings = ringFor(graph, op, strategy).has_value();
  const bool trades = overHeads(mesh, op, headsOf(graph, op), whole, sequence).has_value();
  if (way == ContextAttention::Ring && !rings) {
    return concat(printable(op.name),
                  " has positions that are split in several dimensions; use --context-attention ",
                  trades ? "heads or " : "", "gather");
  }
  if (way != ContextAttention::Heads || trades) return "";
  const int64_t heads = elementCount(ir::pick(op.rule.localSizes(mesh, whole), headsOf(graph, op)));
  return concat(printable(op.name), " has ", heads, heads == 1 ? " head" : " heads",
                " to share among ", mesh.size(sequence),
                " slices of the sequence; use --context-attention ", rings ? "ring or " : "",
                "gather, or a --context-parallel that divides ", heads);
}

}  // namespace

std::optional<ir::Strategy> ringFor(const GraphFacts& graph, const OpFacts& op,
                                    const ir::Strategy& strategy) {
  return op.rule.ring && !trainsMask(graph, op) ? op.rule.asRing(strategy) : std::nullopt;
}

std::vector<ir::Strategy> waysToAttend(const Decisions& decisions, const OpFacts& op,
                                       const ir::Strategy& strategy) {
  if (!isAttention(op)) return {strategy};
  const GraphFacts& graph = decisions.graph;
  const ir::Strategy gathering = op.rule.withoutRing(strategy);
  ir::Strategy whole = gathering;
  const Axes sequence = takeSequence(graph, op, whole);
  if (sequence.empty()) return {strategy};
  std::vector<ir::Strategy> ways;
  const auto offer = [&](ContextAttention way, std::optional<ir::Strategy> some) {
    if (some && decisions.contextAttention.value_or(way) == way) ways.push_back(*std::move(some));
  };
  offer(ContextAttention::Gather, gathering);
  offer(ContextAttention::Heads,
        overHeads(decisions.mesh, op, headsOf(graph, op), whole, sequence));
  const std::optional<ir::Strategy> ring = ringFor(graph, op, gathering);
  offer(ContextAttention::Ring, ring);
  if (ring && !decisions.contextAttention)
    offer(ContextAttention::Ring, shortened(graph, decisions.mesh, op, gathering));
  if (ways.empty()) ways.push_back(std::move(whole));
  return ways;
}

void checkContextAttention(const PlanRequest& request, const GraphFacts& graph) {
  if (!request.options.contextAttention) return;
  const ContextAttention way = *request.options.contextAttention;
  const std::string flag = concat("--context-attention ", nameOf(way), ": ");
  const auto isPaged = [](const OpFacts& op) { return llvm::isa<ir::PagedAttentionOp>(op.op); };
  if (llvm::any_of(graph.ops, isPaged)) {
    refuse(flag,
           "--generate attends to its caches, whose positions are never split; leave it out, "
           "and split the heads with --tensor-parallel");
  }
  if (!maySplitSequence(request)) {
    refuse(flag,
           "nothing splits the sequence; add --context-parallel C for at least two devices, "
           "or leave it out");
  }
  if (way == ContextAttention::Gather) return;
  if (llvm::none_of(graph.ops, isAttention)) {
    refuse(flag,
           "the model has no fused attention. If it has none at all, leave the flag out. Attention "
           "is taken apart under --disable fused-attention; use --context-attention gather");
  }
  for (const OpFacts& op : graph.ops) {
    if (way != ContextAttention::Ring || !isAttention(op)) continue;
    if (op.rule.ring && !trainsMask(graph, op)) continue;
    refuse(flag, printable(op.name),
           op.rule.ring ? " has a mask that is trained"
                        : " has heads wider than 512, or only one position",
           ", so it has no kernel for a ring; use --context-attention gather or heads");
  }
  // Counts that do not divide the devices have a refusal of their own.
  const int64_t context = request.options.contextParallel.value_or(1);
  const int64_t tensor = request.options.tensorParallel.value_or(1);
  if (context <= 1 || tensor < 1 || tensor > request.devices / context) return;
  const Mesh mesh{primeFactorsOf(tensor * context)};
  Roles roles{.sequence = mesh.allAxes()};
  roles.tensor = takeAxes(mesh, roles.sequence, tensor);
  const std::vector<ir::Strategy> strategies = strategiesFor(roles, graph, mesh);
  for (auto [op, strategy] : llvm::zip(graph.ops, strategies)) {
    const std::string fault = isAttention(op) ? findFault(graph, mesh, op, strategy, way) : "";
    if (!fault.empty()) refuse(flag, fault);
  }
}

}  // namespace partita::passes
