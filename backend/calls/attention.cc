// Attention as the runtime takes it: strides along batch, head, group and position.

#include "backend/calls/attention_call.h"
#include "backend/calls/idle_masks.h"
#include "backend/graph/view.h"
#include "backend/step/builder.h"
#include "base/support/error.h"
#include "ir/dialect/types.h"
#include "ir/ops/attention_rows.h"
#include "runtime/core/step.h"

namespace partita::backend {
namespace {

using ir::kKey, ir::kMask, ir::kQuery, ir::kSinks, ir::kValue;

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

Rows rowsOf(const Node& node, const Operand& operand, const Arrangement& arrangement) {
  const View view(node, operand);
  return {view.use(),
          {*view.strideOf(arrangement.batch), *view.strideOf(arrangement.heads),
           *view.strideOf(arrangement.groups), *view.strideOf(arrangement.positions)}};
}

// An op's node as its call needs it. In a ring it has two more factors.
struct Site {
  Node node;
  Factors biasKeys;  // A ring's bias and documents are for all keys, and not only this rank's.
  std::optional<AttentionRing> ring;
  int plane = 0;  // A ring's statistics are followed by their remainders.
};

Site siteOf(const Node& original) {
  const ir::AttentionFactors factors = ir::factorsOf(original.op);
  Site site{original, factors.keys};
  Node& node = site.node;
  const Operand& key = node.operands[kKey];
  const Dims keyShape = key.node->shape();
  const auto isPassed = [&](size_t dim) {
    return ir::has(factors.keys, key.factors[dim]) && !keyShape[dim].axes.empty();
  };
  if (llvm::none_of(llvm::seq(keyShape.size()), isPassed)) return site;

  const ir::FactorRule rule = llvm::cast<ir::FactorOp>(node.op).factorRule();
  const int passed = rule.ring->passed;
  const Dim staying = node.dims[rule.ring->staying];
  node.dims[passed] = {rule.sizes[passed], staying.axes, staying.parts};
  site.ring = {staying.axes, ir::ringScheduleOf(node.op, rule, factors, staying.parts)};
  const auto whole = static_cast<int>(node.dims.size());
  site.plane = whole + 1;
  node.dims.insert(node.dims.end(), {Dim{rule.sizes[passed]}, Dim{2}});
  std::ranges::replace(site.biasKeys, passed, whole);
  const ir::AttentionTraits traits = ir::traitsOf(node.op);
  if (traits.keyDocuments) {
    std::ranges::replace(node.operands[*traits.keyDocuments].factors, passed, whole);
  }
  if (traits.hasMask) {
    Factors& mask = node.operands[kMask].factors;
    std::ranges::replace(mask, passed, whole);
    site.ring->biasHasQueries = !ir::common(mask, factors.queries).empty();
  }
  return site;
}

// The floats in `type`, and the mask as something to add to the scores.
std::vector<Operand> typedOperands(LocalGraph& graph, const Node& node, DType type) {
  std::vector<Operand> operands = node.operands;
  for (Operand& operand : operands) {
    const DType given = operand.node->type;
    if (given == DType::Bool) {
      operand = graph.addMap(node, Function::Select, type,
                             {operand, graph.addSplat(type, 0), graph.addSplat(type, -HUGE_VAL)},
                             operand.factors);
    } else if (isFloat(given) && given != type && given != DType::F32) {
      operand = graph.addMap(node, Function::Cast, DType::F32, {operand}, operand.factors);
    }
  }
  return operands;
}

// For query, key, value, bias and result. The shared factors are cut into a batch and heads where
// the fewest operands then need a copy.
std::vector<Arrangement> arrange(const Site& site, llvm::ArrayRef<Operand> operands) {
  const Node& node = site.node;
  const ir::AttentionFactors factors = ir::factorsOf(node.op);
  const View query(node, operands[kQuery]);
  const Factors shared = query.inMemoryOrder(factors.shared);
  const Factors groups = query.inMemoryOrder(factors.groups);
  const Factors keyWidth = query.inMemoryOrder(factors.keyWidth);
  const Factors valueWidth = View(node, operands[kValue]).inMemoryOrder(factors.valueWidth);
  const Factors queries = node.withoutUnits(factors.queries);
  const Factors keys = node.withoutUnits(factors.keys);
  const Factors biasKeys = node.withoutUnits(site.biasKeys);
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
                                          {batch, heads, groups, queries, biasKeys},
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
  Rows queryDocuments, keyDocuments, seeds;
};

Problem problemOf(LocalGraph& graph, const Site& site, DType outType) {
  const Node& node = site.node;
  const ir::AttentionTraits traits = ir::traitsOf(node.op);
  const size_t count = std::min(traits.plainOperands, kSinks);
  const auto hasOutType = [&](const Operand& operand) { return operand.node->type == outType; };
  const bool isUniform = llvm::all_of(llvm::ArrayRef(node.operands).take_front(kMask), hasOutType);
  Problem problem{.type = isUniform ? outType : DType::F32};
  problem.operands = typedOperands(graph, node, problem.type);
  problem.arrangements = arrange(site, llvm::ArrayRef(problem.operands).take_front(count));
  for (size_t at = 0; at < count; ++at) {
    problem.operands[at] = fitted(graph, node, problem.operands[at], problem.arrangements[at]);
  }
  // They have one number for each position.
  const auto integers = [&](std::optional<size_t> at, Arrangement arrangement) {
    if (!at) return Rows();
    arrangement.width.clear();
    return rowsOf(node, fitted(graph, node, problem.operands[*at], arrangement), arrangement);
  };
  Arrangement allKeys = problem.arrangements[kKey];
  allKeys.positions = node.withoutUnits(site.biasKeys);
  problem.queryDocuments = integers(traits.queryDocuments, problem.arrangements[kQuery]);
  problem.keyDocuments = integers(traits.keyDocuments, allKeys);
  problem.seeds = integers(traits.seeds, problem.arrangements[kQuery]);
  return problem;
}

// What both calls have in common.
AttentionCall callOf(LocalGraph& graph, const Node& node, const Problem& problem,
                     const Operand& out) {
  const ir::AttentionTraits traits = ir::traitsOf(node.op);
  const auto rows = [&](size_t at) {
    return rowsOf(node, problem.operands[at], problem.arrangements[at]);
  };
  const Arrangement &key = problem.arrangements[kKey], &result = problem.arrangements.back();
  AttentionCall call{.batch = node.countOf(result.batch),
                     .heads = node.countOf(result.heads),
                     .groups = node.countOf(result.groups),
                     .queries = node.countOf(result.positions),
                     .keys = node.countOf(key.positions),
                     .keyWidth = node.countOf(key.width),
                     .valueWidth = node.countOf(result.width),
                     .scale = static_cast<float>(traits.scale),
                     .softCap = static_cast<float>(traits.softCap),
                     .dropout = traits.dropout,
                     .isCausal = traits.isCausal,
                     .window = traits.window,
                     .query = rows(kQuery),
                     .key = rows(kKey),
                     .value = rows(kValue),
                     .out = rowsOf(node, out, result),
                     .queryDocuments = problem.queryDocuments,
                     .keyDocuments = problem.keyDocuments,
                     .seeds = problem.seeds};
  if (traits.hasMask) {
    call.bias = rows(kMask);
    call.biasMayBeIdle = mayBeIdle(graph, *problem.operands[kMask].node);
  }
  // The partitioner leaves causal attention whole only if a rank's queries are neighbours.
  for (int factor : traits.isCausal ? ir::factorsOf(node.op).queries : Factors()) {
    const Dim& dim = node.dims[factor];
    call.firstQuery = call.firstQuery * dim.size + Affine::of(dim.begin());
  }
  return call;
}

void addCallAt(const Lowering& into, const Site& site, Node& writer, const AttentionCall& call) {
  if (site.ring) {
    addRingCall(into, writer, call, *site.ring);
  } else {
    addAttentionCall(into.builder, writer, call);
  }
}

Factors statisticsOrder(const Site& site, const Arrangement& result) {
  return site.ring ? ir::joined({site.plane}, result.rows()) : result.rows();
}

// The graph's value is only the first plane of what a ring's forward call wrote.
Operand withRemainders(const Site& site, const Operand& logSumExp) {
  const Node& view = *logSumExp.node;
  Node* planes = isView(view) ? view.operands[0].node : nullptr;
  if (planes == nullptr || planes->kind != NodeKind::Scratch ||
      view.withoutUnits(view.ownFactors(0)).size() != 1) {
    refuse(site.node.name, ": a ring's gradient needs the log-sum-exp of a ring's attention");
  }
  Operand both{planes};
  for (int factor : planes->result) {
    const auto at = llvm::find(view.result, factor);
    both.factors.push_back(at == view.result.end() ? site.plane
                                                   : logSumExp.factors[at - view.result.begin()]);
  }
  return both;
}

// Each row times the share that its sink leaves to its keys. So a sink is counted once however
// many calls a ring makes, and the libraries need not know of it.
Node* besideSinks(LocalGraph& graph, const Site& site, Node* out, Node* statistics,
                  const Operand& sinks) {
  const Node& node = site.node;
  const Factors rows = ir::common(out->result, statistics->result);
  Node firstPlane{.name = node.name};
  becomeView(firstPlane, {statistics, statistics->result}, node.dims, rows);
  const Operand logSumExp{graph.add(std::move(firstPlane)), rows};
  const Operand lead = graph.addMap(node, Function::Sub, DType::F32, {logSumExp, sinks}, rows);
  const Operand share = graph.addMap(node, Function::Sigmoid, DType::F32, {lead}, rows);
  return graph.add({.type = out->type,
                    .dims = node.dims,
                    .operands = {{out, out->result}, share},
                    .result = out->result,
                    .name = node.name,
                    .function = Function::Mul,
                    .isStored = true});
}

template <class Op>
Op createCall(step::StepBuilder& builder, Node& writer, const AttentionCall& call,
              llvm::ArrayRef<Pointer> rest) {
  std::vector<Pointer> pointers = {call.statistics, call.query.at, call.key.at,
                                   call.value.at,   call.bias.at,  call.out.at};
  llvm::append_range(pointers, rest);
  pointers.insert(pointers.end(), {call.queryDocuments.at, call.keyDocuments.at, call.seeds.at});
  auto op = builder.call<Op>(writer, pointers);
  op.setBatch(call.batch);
  op.setHeads(call.heads);
  op.setGroups(call.groups);
  op.setQueries(call.queries);
  op.setKeys(call.keys);
  op.setKeyWidth(call.keyWidth);
  op.setValueWidth(call.valueWidth);
  op.setScale(llvm::APFloat(call.scale));
  if (call.softCap != 0) op.setSoftCapAttr(mlir::Builder(op).getF32FloatAttr(call.softCap));
  op.setQueryStrides(call.query.strides);
  op.setKeyStrides(call.key.strides);
  op.setValueStrides(call.value.strides);
  op.setOutStrides(call.out.strides);
  op.setHasRemainders(call.hasRemainders);
  if (call.bias.at.node != nullptr) {
    op.setBiasStrides(call.bias.strides);
    op.setBiasMayBeIdle(call.biasMayBeIdle);
  }
  if (call.keyDocuments.at.node != nullptr) {
    op.setQueryDocumentStrides(call.queryDocuments.strides);
    op.setKeyDocumentStrides(call.keyDocuments.strides);
  }
  if (call.seeds.at.node != nullptr) {
    op.setSeedStrides(call.seeds.strides);
    op.setDropoutAttr(mlir::Builder(op).getF64FloatAttr(call.dropout));
    op.setFirstKey(call.firstKey);
  }
  if (call.isCausal) {
    op.setCausal(true);
    op.setWindow(call.window);
    op.setFirstQuery(call.firstQuery);
  }
  return op;
}

}  // namespace

void addAttentionCall(step::StepBuilder& builder, Node& writer, const AttentionCall& call) {
  if (!call.isGradient()) {
    createCall<step::AttentionOp>(builder, writer, call, {}).setBiasMaySwamp(call.biasMaySwamp);
    return;
  }
  auto op = createCall<step::AttentionGradientOp>(
      builder, writer, call,
      {call.outGradient.at, call.queryGradient.at, call.keyGradient.at, call.valueGradient.at,
       call.scratch});
  op.setOutGradientStrides(call.outGradient.strides);
  op.setQueryGradientStrides(call.queryGradient.strides);
  op.setKeyGradientStrides(call.keyGradient.strides);
  op.setValueGradientStrides(call.valueGradient.strides);
}

std::vector<Node*> addCall(const Lowering& into, const Node& original, ir::AttentionOp op) {
  LocalGraph& graph = into.graph;
  const Site site = siteOf(original);
  const Node& node = site.node;
  const Problem problem = problemOf(graph, site, ir::dtypeOf(op.getResult()));
  const Arrangement& result = problem.arrangements.back();
  Node* logSumExp = nullptr;
  if (op.getSinks() || (op.getLogSumExp() && !op.getLogSumExp().use_empty())) {
    logSumExp = graph.add({.kind = NodeKind::Scratch,
                           .dims = node.dims,
                           .result = statisticsOrder(site, result),
                           .isStored = true});
  }
  Node* out = addResult(graph, node, problem.type, result.order());
  AttentionCall call = callOf(graph, node, problem, {out, out->result});
  call.statistics = {logSumExp};
  call.biasMaySwamp = problem.type != DType::F32 && call.bias.at.node != nullptr &&
                      isFloat(node.operands[kMask].node->type);
  addCallAt(into, site, *out, call);
  if (op.getSinks()) out = besideSinks(graph, site, out, logSumExp, problem.operands[kSinks]);
  return {out, logSumExp};
}

std::vector<Node*> addCall(const Lowering& into, const Node& original, ir::AttentionGradientOp op) {
  LocalGraph& graph = into.graph;
  const Site site = siteOf(original);
  const Node& node = site.node;
  Problem problem = problemOf(graph, site, node.operands[op.outIndex()].node->type);
  const Arrangement& result = problem.arrangements.back();
  const Operand out = fitted(graph, node, problem.operands[op.outIndex()], result);
  const Operand upstream = fitted(graph, node, problem.operands[op.upstreamIndex()], result);
  const Operand& logSumExp = problem.operands[op.logSumExpIndex()];
  const Pointer statistics =
      densePointer(graph, node, site.ring ? withRemainders(site, logSumExp) : logSumExp,
                   statisticsOrder(site, result));
  Node* scratch = graph.addScratch(
      DType::F32, runtime::kAttentionScratchPerRow * node.countOf(result.rows()).largest());
  std::vector<Node*> gradients;
  for (const Arrangement& arrangement : llvm::ArrayRef(problem.arrangements).take_front(kMask)) {
    Node* gradient = addResult(graph, node, problem.type, arrangement.order());
    takeSeat(graph, node, gradients.size(), *gradient);
    if (!fits(View(node, {gradient, gradient->result}), arrangement)) gradient->seat = {};
    gradients.push_back(gradient);
  }
  const auto rows = [&](size_t of) {
    return rowsOf(node, {gradients[of], gradients[of]->result}, problem.arrangements[of]);
  };
  AttentionCall call = callOf(graph, node, problem, out);
  call.statistics = statistics;
  call.outGradient = rowsOf(node, upstream, result);
  call.queryGradient = rows(kQuery);
  call.keyGradient = rows(kKey);
  call.valueGradient = rows(kValue);
  call.scratch = {scratch};
  addCallAt(into, site, *gradients.back(), call);
  return gradients;
}

}  // namespace partita::backend
