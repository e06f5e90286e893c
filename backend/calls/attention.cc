// Attention as the runtime takes it: strides along batch, head, group and position.

#include "backend/calls/calls.h"
#include "backend/graph/spelling.h"
#include "backend/graph/view.h"
#include "backend/kernels/expression.h"
#include "base/error.h"
#include "ir/attention_factors.h"

namespace partita::backend {
namespace {

// The factors of each of the five dimensions of one tensor.
struct Arrangement {
  Factors batch, heads, groups, positions, width;

  // The order in which projections write heads and read them.
  std::vector<Factors> inOrder() const { return {batch, positions, heads, groups, width}; }
  Factors order() const {
    Factors all;
    for (const Factors& factors : inOrder()) all = ir::joined(std::move(all), factors);
    return all;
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

std::string stridesText(const View& view, const Arrangement& arrangement) {
  return concat("{", view.strideOf(arrangement.batch)->text(), ", ",
                view.strideOf(arrangement.heads)->text(), ", ",
                view.strideOf(arrangement.groups)->text(), ", ",
                view.strideOf(arrangement.positions)->text(), "}");
}

// Query, key and value in `type`, and the mask as something to add to the scores.
std::vector<Operand> typedOperands(LocalGraph& graph, const Node& node, DType type) {
  std::vector<Operand> operands = node.operands;
  for (auto [index, operand] : llvm::enumerate(operands)) {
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
  const ir::AttentionFactors factors = ir::factorsOf(llvm::cast<ir::AttentionOp>(node.op));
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
  auto op = llvm::cast<ir::AttentionOp>(node.op);
  if (!op.getCausal()) return "";
  // The partitioner leaves attention whole only if a rank's queries are neighbours.
  Affine firstQuery;
  for (int factor : ir::factorsOf(op).queries) {
    firstQuery = firstQuery * node.dims[factor].size + Affine::of(node.dims[factor].begin());
  }
  return concat(", .causal = true, .window = ", static_cast<int64_t>(op.getWindow()),
                ", .firstQuery = ", affineText(firstQuery));
}

}  // namespace

void prepareAttention(LocalGraph& graph, Node& node, Target target) {
  const auto hasNodeType = [&](const Operand& operand) { return operand.node->type == node.type; };
  const bool isUniform = llvm::all_of(llvm::ArrayRef(node.operands).take_front(3), hasNodeType);
  const DType type = isUniform ? node.type : DType::F32;
  std::vector<Operand> operands = typedOperands(graph, node, type);
  const std::vector<Arrangement> arrangements = arrange(node, operands);
  const bool hasBias = operands.size() > 3;
  const DType biasType = hasBias ? operands[3].node->type : type;

  Call call;
  std::string strides;
  constexpr const char* kFields[] = {"query", "key", "value", "bias"};
  for (auto [operand, arrangement, field] : llvm::zip(operands, arrangements, kFields)) {
    operand = fitted(graph, node, operand, arrangement);
    const View view(node, operand);
    call.pointers.push_back(view.use());
    strides += concat(".", field, " = ", stridesText(view, arrangement), ", ");
  }
  const Arrangement& result = arrangements.back();
  Node* out = graph.add({.kind = NodeKind::Attention,
                         .type = type,
                         .dims = node.dims,
                         .operands = operands,
                         .result = result.order(),
                         .name = node.name,
                         .isStored = true});
  call.pointers.push_back({out, {}});

  const auto count = [&](const Factors& factors) { return node.countOf(factors).text(); };
  const Arrangement& key = arrangements[1];
  // On CUDA the template's arguments build the kernel that runs if cuDNN refuses.
  call.text = target == Target::Cpu
                  ? "attend("
                  : concat("attend<", storageType(type), ", ", storageType(biasType), ", ",
                           node.countOf(key.width).largest(), ", ",
                           node.countOf(result.width).largest(), ">(");
  const double scale = llvm::cast<ir::AttentionOp>(node.op).getScale().convertToDouble();
  call.text += concat("step,\n       {.type = ", enumText(type),
                      ", .biasType = ", enumText(biasType), ", .batch = ", count(result.batch),
                      ", .heads = ", count(result.heads), ", .groups = ", count(result.groups),
                      ",\n        .queries = ", count(result.positions),
                      ", .keys = ", count(key.positions), ", .keyWidth = ", count(key.width),
                      ", .valueWidth = ", count(result.width), ",\n        ", strides,
                      "\n        .out = ", stridesText(View(node, {out, out->result}), result),
                      ", .scale = ", literalText(DType::F32, {.real = scale}), maskText(node),
                      "},\n       @, @, @, ", hasBias ? "@" : "nullptr", ", @);");
  out->call = std::move(call);
  becomeView(node, {out, out->result}, out->dims, Factors(node.result));
}

}  // namespace partita::backend
