// Attention as the runtime takes it: strides along batch, head, group and position.

#include "backend/calls/attention.h"

#include "backend/calls/calls.h"
#include "backend/calls/idle_masks.h"
#include "backend/emit/expression.h"
#include "backend/graph/spelling.h"
#include "backend/graph/view.h"
#include "base/support/error.h"
#include "ir/dialect/types.h"
#include "ir/ops/attention_rows.h"
#include "runtime/core/step.h"

namespace partita::backend {
namespace {

using ir::kKey, ir::kMask, ir::kQuery, ir::kValue;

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
std::vector<Arrangement> arrange(const Node& node, llvm::ArrayRef<Operand> operands) {
  const ir::AttentionFactors factors = ir::factorsOf(node.op);
  const View query(node, operands[kQuery]);
  const Factors shared = query.inMemoryOrder(factors.shared);
  const Factors groups = query.inMemoryOrder(factors.groups);
  const Factors keyWidth = query.inMemoryOrder(factors.keyWidth);
  const Factors valueWidth = View(node, operands[kValue]).inMemoryOrder(factors.valueWidth);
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

Factors Arrangement::rows() const {
  return ir::joined(ir::joined(ir::joined(batch, heads), groups), positions);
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

Call AttentionCalls::startCall(const char* function, const Node& node, const Problem& problem,
                               const Operand& out, const Pointer& logSumExp) {
  const std::vector<Operand>& operands = problem.operands;
  const ir::AttentionTraits traits = ir::traitsOf(node.op);
  const DType biasType = traits.hasMask ? operands[kMask].node->type : problem.type;
  const Arrangement& key = problem.arrangements[kKey];
  const Arrangement& result = problem.arrangements.back();
  const auto count = [&](const Factors& factors) { return node.countOf(factors).text(); };

  Call call{.text = function, .work = workOf(node, key, result)};
  call.work.isHalf = problem.type != DType::F32;
  for (const Operand& operand : operands) call.work.readBytes += operand.node->usualBytes();
  // On CUDA the template's arguments build the kernel that runs if cuDNN refuses.
  if (target_ == Target::Cuda) {
    const bool maySwamp = node.kind == NodeKind::Attention && problem.type != DType::F32 &&
                          traits.hasMask && isFloat(node.operands[kMask].node->type);
    call.text += concat("<", storageType(problem.type), ", ", storageType(biasType), ", ",
                        node.countOf(key.width).largest(), ", ",
                        node.countOf(result.width).largest(), maySwamp ? ", true>" : ">");
  }
  call.text += concat("(\n    step,\n    {.type = ", enumText(problem.type),
                      ", .biasType = ", enumText(biasType), ", .batch = ", count(result.batch),
                      ", .heads = ", count(result.heads), ", .groups = ", count(result.groups),
                      ",\n     .queries = ", count(result.positions),
                      ", .keys = ", count(key.positions), ", .keyWidth = ", count(key.width),
                      ", .valueWidth = ", count(result.width), ",\n    ");
  if (logSumExp.node != nullptr) call.pointers.push_back(logSumExp);
  constexpr const char* kFields[] = {"query", "key", "value", "bias"};
  for (size_t at = 0; at <= (traits.hasMask ? kMask : kValue); ++at) {
    const View view(node, operands[at]);
    call.pointers.push_back(view.use());
    call.text += concat(" .", kFields[at], " = ", stridesText(view, problem.arrangements[at]), ",");
  }
  call.text +=
      concat("\n     .out = ", stridesText(View(node, out), result),
             ", .scale = ", literalText(DType::F32, {.real = traits.scale}), maskText(node),
             logSumExp.node != nullptr ? ",\n     .statistics = @" : "", "},\n    @, @, @, ",
             biasText(graph_, traits.hasMask ? operands[kMask].node : nullptr));
  return call;
}

AttentionCalls::Problem AttentionCalls::problemOf(const Node& node, size_t count, DType outType) {
  const auto hasOutType = [&](const Operand& operand) { return operand.node->type == outType; };
  const bool isUniform = llvm::all_of(llvm::ArrayRef(node.operands).take_front(kMask), hasOutType);
  Problem problem{.type = isUniform ? outType : DType::F32};
  problem.operands = typedOperands(graph_, node, problem.type);
  problem.arrangements = arrange(node, llvm::ArrayRef(problem.operands).take_front(count));
  for (size_t at = 0; at < count; ++at) {
    problem.operands[at] = fitted(graph_, node, problem.operands[at], problem.arrangements[at]);
  }
  return problem;
}

std::vector<Node*> AttentionCalls::addForwardCall(const Node& node) {
  auto op = llvm::cast<ir::AttentionOp>(node.op);
  const Problem problem = problemOf(node, node.operands.size(), ir::dtypeOf(op.getResult()));
  const Arrangement& result = problem.arrangements.back();
  Node* logSumExp = nullptr;
  if (op.getLogSumExp() && !op.getLogSumExp().use_empty()) {
    logSumExp = graph_.add(
        {.kind = NodeKind::Scratch, .dims = node.dims, .result = result.rows(), .isStored = true});
  }
  Node* out = addResult(node, problem.type, result);
  out->call = startCall("attend", node, problem, {out, out->result}, written(logSumExp));
  out->call.text += ", @);";
  out->call.pointers.push_back(written(out));
  out->call.work.writtenBytes = out->usualBytes();
  return {out, logSumExp};
}

std::vector<Node*> AttentionCalls::addBackwardCall(const Node& node) {
  auto op = llvm::cast<ir::AttentionGradientOp>(node.op);
  Problem problem = problemOf(node, op.outIndex(), node.operands[op.outIndex()].node->type);
  const Arrangement& result = problem.arrangements.back();
  Operand& out = problem.operands[op.outIndex()];
  Operand& given = problem.operands[op.upstreamIndex()];
  for (Operand* operand : {&out, &given}) *operand = fitted(graph_, node, *operand, result);
  const Pointer logSumExp =
      densePointer(graph_, node, problem.operands[op.logSumExpIndex()], result.rows());
  Node* scratch = graph_.addScratch(
      DType::F32, runtime::kAttentionScratchPerRow * node.countOf(result.rows()).largest());
  Call call = startCall("attendBackward", node, problem, out, logSumExp);
  const View upstream(node, given);
  call.pointers.insert(call.pointers.end(), {View(node, out).use(), upstream.use()});
  call.text += ", @, @,\n    {" + stridesText(upstream, result);
  std::vector<Node*> gradients;
  for (const Arrangement& arrangement : llvm::ArrayRef(problem.arrangements).take_front(kMask)) {
    Node* gradient = gradients.emplace_back(addResult(node, problem.type, arrangement));
    call.pointers.push_back(written(gradient));
    call.work.writtenBytes += gradient->usualBytes();
    call.text += ", " + stridesText(View(node, {gradient, gradient->result}), arrangement);
  }
  call.text += "},\n    @, @, @, @);";
  call.pointers.push_back(written(scratch));
  gradients.back()->call = std::move(call);
  return gradients;
}

void AttentionCalls::prepare(Node& node) {
  std::vector<Node*>& results = results_[node.op];
  if (results.empty()) {
    results = node.kind == NodeKind::Attention ? addForwardCall(node) : addBackwardCall(node);
  }
  Node* result = results[node.resultIndex];
  becomeView(node, {result, result->result}, result->dims, Factors(node.result));
}

}  // namespace partita::backend
