// Attention as the runtime takes it: strides along batch, head, group and position.

#include "backend/calls/calls.h"
#include "backend/calls/idle_masks.h"
#include "backend/graph/view.h"
#include "backend/step/builder.h"
#include "ir/dialect/types.h"
#include "ir/ops/attention_rows.h"
#include "runtime/core/step.h"

namespace partita::backend {
namespace {

using ir::kKey, ir::kMask, ir::kQuery, ir::kValue;

// The factors of each of the five dimensions of one of attention's tensors.
struct Arrangement {
  Factors batch, heads, groups, positions, width;

  // The order in which projections write heads and read them.
  std::vector<Factors> inOrder() const { return {batch, positions, heads, groups, width}; }
  Factors order() const {
    Factors all;
    for (const Factors& factors : inOrder()) all = ir::joined(std::move(all), factors);
    return all;
  }
  // The order of the log-sum-exp.
  Factors rows() const {
    return ir::joined(ir::joined(ir::joined(batch, heads), groups), positions);
  }
};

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

Strides stridesOf(const Node& node, const Operand& operand, const Arrangement& arrangement) {
  const View view(node, operand);
  return {*view.strideOf(arrangement.batch), *view.strideOf(arrangement.heads),
          *view.strideOf(arrangement.groups), *view.strideOf(arrangement.positions)};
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

// The operands as the runtime takes them.
struct Problem {
  DType type = DType::F32;
  std::vector<Arrangement> arrangements;  // Of the query, key, value, bias and result.
  std::vector<Operand> operands;
};

// `count` is that of attention's own operands, which come first.
Problem problemOf(LocalGraph& graph, const Node& node, size_t count, DType outType) {
  const auto hasOutType = [&](const Operand& operand) { return operand.node->type == outType; };
  const bool isUniform = llvm::all_of(llvm::ArrayRef(node.operands).take_front(kMask), hasOutType);
  Problem problem{.type = isUniform ? outType : DType::F32};
  problem.operands = typedOperands(graph, node, problem.type);
  problem.arrangements = arrange(node, llvm::ArrayRef(problem.operands).take_front(count));
  for (size_t at = 0; at < count; ++at) {
    problem.operands[at] = fitted(graph, node, problem.operands[at], problem.arrangements[at]);
  }
  return problem;
}

// What both calls have in common. `rest` are the operands after the result.
template <class Op>
Op callOn(const Lowering& into, const Node& node, Node& writer, const Problem& problem,
          const Pointer& logSumExp, const Operand& out, llvm::ArrayRef<Pointer> rest) {
  const ir::AttentionTraits traits = ir::traitsOf(node.op);
  const auto use = [&](size_t at) { return View(node, problem.operands[at]).use(); };
  const auto strides = [&](size_t at) {
    return stridesOf(node, problem.operands[at], problem.arrangements[at]);
  };
  std::vector<Pointer> pointers = {logSumExp,
                                   use(kQuery),
                                   use(kKey),
                                   use(kValue),
                                   traits.hasMask ? use(kMask) : Pointer(),
                                   View(node, out).use()};
  llvm::append_range(pointers, rest);
  auto call = into.builder.call<Op>(writer, pointers);

  const Arrangement &key = problem.arrangements[kKey], &result = problem.arrangements.back();
  call.setBatch(node.countOf(result.batch));
  call.setHeads(node.countOf(result.heads));
  call.setGroups(node.countOf(result.groups));
  call.setQueries(node.countOf(result.positions));
  call.setKeys(node.countOf(key.positions));
  call.setKeyWidth(node.countOf(key.width));
  call.setValueWidth(node.countOf(result.width));
  call.setScale(llvm::APFloat(static_cast<float>(traits.scale)));
  call.setQueryStrides(strides(kQuery));
  call.setKeyStrides(strides(kKey));
  call.setValueStrides(strides(kValue));
  call.setOutStrides(stridesOf(node, out, result));
  if (traits.hasMask) {
    call.setBiasStrides(strides(kMask));
    call.setBiasMayBeIdle(mayBeIdle(into.graph, *problem.operands[kMask].node));
  }
  if (traits.isCausal) {
    // The partitioner leaves attention whole only if a rank's queries are neighbours.
    Affine firstQuery;
    for (int factor : ir::factorsOf(node.op).queries) {
      firstQuery = firstQuery * node.dims[factor].size + Affine::of(node.dims[factor].begin());
    }
    call.setCausal(true);
    call.setWindow(traits.window);
    call.setFirstQuery(firstQuery);
  }
  return call;
}

}  // namespace

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::AttentionOp op) {
  LocalGraph& graph = into.graph;
  const Problem problem = problemOf(graph, node, node.operands.size(), ir::dtypeOf(op.getResult()));
  const Arrangement& result = problem.arrangements.back();
  Node* logSumExp = nullptr;
  if (op.getLogSumExp() && !op.getLogSumExp().use_empty()) {
    logSumExp = graph.add(
        {.kind = NodeKind::Scratch, .dims = node.dims, .result = result.rows(), .isStored = true});
  }
  Node* out = addResult(graph, node, problem.type, result.order());
  auto call =
      callOn<step::AttentionOp>(into, node, *out, problem, {logSumExp}, {out, out->result}, {});
  call.setBiasMaySwamp(problem.type != DType::F32 && call.getBias() &&
                       isFloat(node.operands[kMask].node->type));
  return {out, logSumExp};
}

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::AttentionGradientOp op) {
  LocalGraph& graph = into.graph;
  Problem problem = problemOf(graph, node, op.outIndex(), node.operands[op.outIndex()].node->type);
  const Arrangement& result = problem.arrangements.back();
  const Operand out = fitted(graph, node, problem.operands[op.outIndex()], result);
  const Operand upstream = fitted(graph, node, problem.operands[op.upstreamIndex()], result);
  const Pointer logSumExp =
      densePointer(graph, node, problem.operands[op.logSumExpIndex()], result.rows());
  Node* scratch = graph.addScratch(
      DType::F32, runtime::kAttentionScratchPerRow * node.countOf(result.rows()).largest());
  std::vector<Node*> gradients;
  for (const Arrangement& arrangement : llvm::ArrayRef(problem.arrangements).take_front(kMask)) {
    gradients.push_back(addResult(graph, node, problem.type, arrangement.order()));
  }
  auto call =
      callOn<step::AttentionGradientOp>(into, node, *gradients.back(), problem, logSumExp, out,
                                        {View(node, upstream).use(),
                                         {gradients[kQuery]},
                                         {gradients[kKey]},
                                         {gradients[kValue]},
                                         {scratch}});
  const auto strides = [&](size_t of) {
    return stridesOf(node, {gradients[of], gradients[of]->result}, problem.arrangements[of]);
  };
  call.setOutGradientStrides(stridesOf(node, upstream, result));
  call.setQueryGradientStrides(strides(kQuery));
  call.setKeyGradientStrides(strides(kKey));
  call.setValueGradientStrides(strides(kValue));
  return gradients;
}

}  // namespace partita::backend
