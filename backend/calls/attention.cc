// Attention as the runtime takes it: strides along batch, head, group and position.

#include "backend/calls/attention.h"

#include "backend/calls/idle_masks.h"
#include "backend/emit/expression.h"
#include "backend/graph/spelling.h"
#include "backend/graph/view.h"
#include "base/support/error.h"
#include "ir/ops/attention_factors.h"
#include "runtime/core/step.h"

namespace partita::backend {
namespace {

bool fits(const View& view, const Arrangement& arrangement) {
  const auto hasStride = [&](const Factors& factors) { return view.strideOf(factors).has_value(); };
  return view.isUsable() && view.isDense(arrangement.width) &&
         llvm::all_of(arrangement.inOrder(), hasStride);
}

Operand fitted(LocalGraph& graph, const Node& node, const Operand& operand,
               const Arrangement& arrangement) {
  if (fits(View(node, operand), arrangement)) return operand;
  Factors order;
  for (const Factors& factors : arrangement.inOrder()) {
    const bool isBroadcast = ir::common(factors, operand.factors).empty();
    if (!isBroadcast || factors == arrangement.width) order = ir::joined(order, factors);
  }
  return storedCopy(graph, node, operand, order);
}

std::string stridesText(const View& view, const Arrangement& arrangement) {
  return concat("{", view.strideOf(arrangement.batch)->text(), ", ",
                view.strideOf(arrangement.heads)->text(), ", ",
                view.strideOf(arrangement.groups)->text(), ", ",
                view.strideOf(arrangement.positions)->text(), "}");
}

// The operands in `type`, and the mask as something to add to the scores.
std::vector<Operand> typedOperands(LocalGraph& graph, const Node& node, DType type) {
  std::vector<Operand> operands = node.operands;
  for (Operand& operand : operands) {
    const DType given = operand.node->type;
    if (given == DType::Bool) {
      operand = graph.addMap(node, Function::Select, type,
                             {operand, graph.addSplat(type, 0), graph.addSplat(type, -HUGE_VAL)},
                             operand.factors);
    } else if (given != type && given != DType::F32) {
      operand = graph.addMap(node, Function::Cast, DType::F32, {operand}, operand.factors);
    }
  }
  return operands;
}

// For query, key, value, bias and result. The shared factors are cut into a batch and heads where
// the fewest operands then need a copy.
std::vector<Arrangement> arrange(const Node& node, const std::vector<Operand>& operands) {
  const ir::AttentionFactors factors = ir::factorsOf(node.op);
  const View query(node, operands[0]);
  const Factors shared = query.inMemoryOrder(factors.shared);
  const Factors groups = query.inMemoryOrder(factors.groups);
  const Factors keyWidth = query.inMemoryOrder(factors.keyWidth);
  const Factors valueWidth = View(node, operands[2]).inMemoryOrder(factors.valueWidth);
  const Factors queries = node.withoutUnits(factors.queries);
  const Factors keys = node.withoutUnits(factors.keys);
  const Factors laid = query.inMemoryOrder(ir::joined(shared, queries));
  const auto isQuery = [&](int factor) { return ir::has(queries, factor); };
  const int64_t beforeQueries = llvm::find_if(laid, isQuery) - laid.begin();

  std::vector<Arrangement> best;
  std::pair<int, int64_t> leastCost{INT_MAX, 0};
  for (int64_t cut = 0; cut <= std::ssize(shared); ++cut) {
    const Factors batch(shared.begin(), shared.begin() + cut);
    const Factors heads(shared.begin() + cut, shared.end());
    std::vector<Arrangement> candidate = {{batch, heads, groups, queries, keyWidth},
                                          {batch, heads, {}, keys, keyWidth},
                                          {batch, heads, {}, keys, valueWidth},
                                          {batch, heads, groups, queries, keys},
                                          {batch, heads, groups, queries, valueWidth}};
    std::pair<int, int64_t> cost{0, std::abs(cut - beforeQueries)};
    for (auto [operand, arrangement] : llvm::zip(operands, candidate)) {
      cost.first += fits(View(node, operand), arrangement) ? 0 : 1;
    }
    if (cost < leastCost) std::tie(leastCost, best) = std::pair(cost, std::move(candidate));
  }
  return best;
}

std::string maskText(const Node& node) {
  const ir::AttentionTraits traits = ir::traitsOf(node.op);
  if (!traits.isCausal) return "";
  // The partitioner leaves attention whole only if a rank's queries are neighbours.
  Affine firstQuery;
  for (int factor : ir::factorsOf(node.op).queries) {
    firstQuery = firstQuery * node.dims[factor].size + Affine::of(node.dims[factor].begin());
  }
  return concat(", .causal = true, .window = ", traits.window,
                ", .firstQuery = ", affineText(firstQuery));
}

const char* biasText(LocalGraph& graph, const Node* bias) {
  if (bias == nullptr) return "nullptr";
  return mayBeIdle(graph, *bias) ? "step.masksNothing() ? nullptr : @" : "@";
}

Work workOf(const Node& node, const Arrangement& key, const Arrangement& result) {
  const auto count = [&](const Factors& factors) { return node.countOf(factors).usual(); };
  const bool isForward = node.kind == NodeKind::Attention;
  Work work{.kind = isForward ? Work::Kind::Attention : Work::Kind::AttentionGradient,
            .batch = count(result.batch) * count(result.heads) * count(result.groups),
            .m = count(result.positions),
            .n = count(key.positions),
            .k = count(key.width),
            .valueWidth = count(result.width)};
  // The rank with the last queries sees the most.
  if (ir::traitsOf(node.op).isCausal && work.n > 0) {
    work.visibleShare =
        1 - std::min(static_cast<double>(work.m) / static_cast<double>(work.n), 1.0) / 2;
  }
  return work;
}

}  // namespace

Factors Arrangement::order() const {
  Factors all;
  for (const Factors& factors : inOrder()) all = ir::joined(std::move(all), factors);
  return all;
}

AttentionCalls::AttentionCalls(LocalGraph& graph, Target target) : graph_(graph), target_(target) {
  for (const Node* node : graph.order) {
    if (node->kind != NodeKind::AttentionGradient) continue;
    // Only copies and changes of layout lie between the forward op and its result here.
    const Node* forward = node->operands.end()[-2].node;
    while (forward->kind != NodeKind::Attention && forward->operands.size() == 1) {
      forward = forward->operands[0].node;
    }
    if (forward->kind != NodeKind::Attention || forward->dims != node->dims) {
      refuse(node->name, ": does not read the result of attention that is split as it is");
    }
    forwardOf_[node] = forward;
    differentiated_[forward];
  }
}

Node* AttentionCalls::addResult(const Node& node, DType type, const Arrangement& arrangement) {
  return graph_.add({.kind = node.kind,
                     .type = type,
                     .dims = node.dims,
                     .operands = node.operands,
                     .result = arrangement.order(),
                     .name = node.name,
                     .isStored = true});
}

Call AttentionCalls::startCall(const char* function, const Node& node, const Forward& forward,
                               std::vector<Operand>& operands, const Operand& out) {
  const ir::AttentionTraits traits = ir::traitsOf(node.op);
  const DType biasType = traits.hasMask ? operands[3].node->type : forward.type;
  const Arrangement& key = forward.arrangements[1];
  const Arrangement& result = forward.arrangements.back();
  const auto count = [&](const Factors& factors) { return node.countOf(factors).text(); };

  Call call{.text = function, .work = workOf(node, key, result)};
  call.work.isHalf = forward.type != DType::F32;
  for (const Operand& operand : operands) call.work.readBytes += operand.node->usualBytes();
  // On CUDA the template's arguments build the kernel that runs if cuDNN refuses.
  if (target_ == Target::Cuda) {
    const bool maySwamp = node.kind == NodeKind::Attention && forward.type != DType::F32 &&
                          traits.hasMask && isFloat(node.operands[3].node->type);
    call.text += concat("<", storageType(forward.type), ", ", storageType(biasType), ", ",
                        node.countOf(key.width).largest(), ", ",
                        node.countOf(result.width).largest(), maySwamp ? ", true>" : ">");
  }
  call.text += concat("(\n    step,\n    {.type = ", enumText(forward.type),
                      ", .biasType = ", enumText(biasType), ", .batch = ", count(result.batch),
                      ", .heads = ", count(result.heads), ", .groups = ", count(result.groups),
                      ",\n     .queries = ", count(result.positions),
                      ", .keys = ", count(key.positions), ", .keyWidth = ", count(key.width),
                      ", .valueWidth = ", count(result.width), ",\n    ");
  if (forward.statistics != nullptr) {
    call.pointers.push_back({forward.statistics, {}, node.kind == NodeKind::Attention});
  }
  constexpr const char* kFields[] = {"query", "key", "value", "bias"};
  for (int at = 0; at < (traits.hasMask ? 4 : 3); ++at) {
    const View view(node, operands[at]);
    call.pointers.push_back(view.use());
    call.text += concat(" .", kFields[at], " = ", stridesText(view, forward.arrangements[at]), ",");
  }
  call.text +=
      concat("\n     .out = ", stridesText(View(node, out), result),
             ", .scale = ", literalText(DType::F32, {.real = traits.scale}), maskText(node),
             forward.statistics != nullptr ? ",\n     .statistics = @" : "", "},\n    @, @, @, ",
             biasText(graph_, traits.hasMask ? operands[3].node : nullptr));
  return call;
}

void AttentionCalls::prepare(Node& node) {
  const auto hasNodeType = [&](const Operand& operand) { return operand.node->type == node.type; };
  const bool isUniform = llvm::all_of(llvm::ArrayRef(node.operands).take_front(3), hasNodeType);
  Forward forward{.type = isUniform ? node.type : DType::F32};
  std::vector<Operand> operands = typedOperands(graph_, node, forward.type);
  forward.arrangements = arrange(node, operands);
  for (auto [operand, arrangement] : llvm::zip(operands, forward.arrangements)) {
    operand = fitted(graph_, node, operand, arrangement);
  }
  const Arrangement& result = forward.arrangements.back();
  if (differentiated_.contains(&node)) {
    const Size rows = node.countOf(ir::without(result.order(), result.width));
    forward.statistics = graph_.addScratch(DType::F32, rows.largest());
    differentiated_[&node] = forward;
  }
  Node* out = addResult(node, forward.type, result);
  out->call = startCall("attend", node, forward, operands, {out, out->result});
  out->call.text += ", @);";
  out->call.pointers.push_back(written(out));
  out->call.work.writtenBytes = out->usualBytes();
  becomeView(node, {out, out->result}, out->dims, Factors(node.result));
}

void AttentionCalls::addBackwardCall(const Node& node, Forward& forward) {
  std::vector<Operand> operands = typedOperands(graph_, node, forward.type);
  const size_t out = operands.size() - 2;
  const Arrangement& result = forward.arrangements.back();
  for (auto [at, operand] : llvm::enumerate(operands)) {
    operand = fitted(graph_, node, operand, at < out ? forward.arrangements[at] : result);
  }
  Node* scratch = graph_.addScratch(
      DType::F32, runtime::kAttentionScratchPerRow * forward.statistics->largestStoredCount());
  Call call = startCall("attendBackward", node, forward, operands, operands[out]);
  const View upstream(node, operands.back());
  call.pointers.insert(call.pointers.end(), {View(node, operands[out]).use(), upstream.use()});
  call.text += ", @, @,\n    {" + stridesText(upstream, result);
  for (const Arrangement& arrangement : llvm::ArrayRef(forward.arrangements).take_front(3)) {
    Node* gradient = forward.gradients.emplace_back(addResult(node, forward.type, arrangement));
    call.pointers.push_back(written(gradient));
    call.work.writtenBytes += gradient->usualBytes();
    call.text += ", " + stridesText(View(node, {gradient, gradient->result}), arrangement);
  }
  call.text += "},\n    @, @, @, @);";
  call.pointers.push_back(written(scratch));
  forward.gradients.back()->call = std::move(call);
}

void AttentionCalls::prepareGradient(Node& node) {
  Forward& forward = differentiated_.at(forwardOf_.at(&node));
  if (forward.gradients.empty()) addBackwardCall(node, forward);
  Node* gradient = forward.gradients[llvm::cast<ir::AttentionGradientOp>(node.op).getOf()];
  becomeView(node, {gradient, gradient->result}, gradient->dims, Factors(node.result));
}

}  // namespace partita::backend
