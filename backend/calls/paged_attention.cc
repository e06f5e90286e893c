// Paged attention as its kernels take it: strides for the new tokens, and dense caches.

#include "backend/calls/calls.h"
#include "backend/emit/expression.h"
#include "backend/graph/spelling.h"
#include "backend/graph/view.h"
#include "base/support/error.h"
#include "runtime/kernels/paged_problem.h"

namespace partita::backend {
namespace {

// Appends a pointer to the operand, which lies along `outer` with any strides, and returns those.
std::string addRows(LocalGraph& graph, const Node& node, const Operand& operand,
                    const std::vector<Factors>& outer, const Factors& width, Call& call) {
  const int64_t alignment =
      node.countOf(width).isMultipleOf(kernels::kPagedVector) ? kernels::kPagedVector : 1;
  View view(node, operand);
  const auto isStrided = [&](const Factors& factors) {
    const std::optional<Size> stride = view.strideOf(factors);
    return stride && stride->isMultipleOf(alignment);
  };
  if (!view.isUsable() || !view.isDense(width) || !llvm::all_of(outer, isStrided)) {
    Factors order;
    for (const Factors& factors : outer) order = ir::joined(order, factors);
    view = View(node, storedCopy(graph, node, operand, ir::joined(order, width)));
  }
  call.pointers.push_back(view.use());
  std::string text = "{@";
  for (const Factors& factors : outer) text += ", " + view.strideOf(factors)->text();
  return text + "}";
}

// The call writes into a cache. Only a generation step keeps that, and any other gets a copy.
Node* cacheOf(LocalGraph& graph, const Node& node, const Operand& cache, const Factors& order) {
  if (!graph.generation) {
    return graph.add({.type = node.type,
                      .dims = node.dims,
                      .operands = {cache},
                      .result = order,
                      .name = node.name,
                      .isStored = true});
  }
  if (cache.node->kind != NodeKind::Input || !View(node, cache).isDense(order)) {
    fail("internal error: ", node.name, " does not read its cache where it lies");
  }
  return cache.node;
}

Pointer tableOf(LocalGraph& graph, const Node& node, const Operand& table) {
  // A section of the batch need not be aligned as a library would want.
  const View view(node, table);
  const Factors order = ir::sorted(table.factors);
  return view.isDense(order) ? view.use() : densePointer(graph, node, table, order);
}

// Where each step gives the count of tokens, it also decides how much of the caches is read.
Work workOf(const Node& node) {
  const auto bytesOf = [&](ir::PagedOperand operand) {
    return node.operands[operand].node->usualBytes();
  };
  Work work{Work::Kind::PagedAttention,
            bytesOf(ir::kNewQuery) + bytesOf(ir::kNewKey) + bytesOf(ir::kNewValue),
            node.usualBytes()};
  if (llvm::any_of(node.dims, std::mem_fn(&Dim::varies))) return work;
  const ir::FactorRule rule = llvm::cast<ir::FactorOp>(node.op).factorRule();
  work.readBytes += rule.productShare * (bytesOf(ir::kKeyCache) + bytesOf(ir::kValueCache));
  for (const Factors& product : rule.products) {
    double points = rule.productShare;
    for (int factor : product) points *= static_cast<double>(node.dims[factor].largestExtent());
    work.instructions += points;
  }
  return work;
}

}  // namespace

void preparePagedAttention(LocalGraph& graph, Node& node, Target target) {
  auto op = llvm::cast<ir::PagedAttentionOp>(node.op);
  const ir::PagedFactors factors = ir::pagedFactorsOf(op);
  const auto asIn = [&](ir::PagedOperand operand, const Factors& some) {
    return ir::common(node.operands[operand].factors, some);
  };
  const Factors heads = asIn(ir::kKeyCache, factors.heads);
  const Factors groups = asIn(ir::kNewQuery, factors.groups);
  const Factors keyWidth = asIn(ir::kKeyCache, factors.keyWidth);
  const Factors valueWidth = asIn(ir::kValueCache, factors.valueWidth);
  const int64_t width = node.countOf(keyWidth).largest();

  const std::optional<ProgramGeneration>& generation = graph.generation;
  const auto sizeOf = [&](ir::PagedOperand table) {
    return node.countOf(node.operands[table].factors).largest();
  };
  const std::string extents = generation ? "step.extents()"
                                         : concat("{", node.countOf(factors.tokens).text(), ", ",
                                                  sizeOf(ir::kSequences) / kSequenceWords, "}");
  const int64_t longest = generation ? generation->maxContext : sizeOf(ir::kPages) * kPageTokens;
  const auto window = static_cast<int64_t>(op.getWindow());

  Call call{concat(
      "attendPaged<", storageType(node.type), ", ", width, ">(\n    {.extents = ", extents,
      ", .heads = ", node.countOf(heads).text(), ", .groups = ", node.countOf(groups).text(),
      ", .longest = ", longest, ", .window = ", window == 0 ? longest : std::min(window, longest),
      ", .scale = ", literalText(DType::F32, {.real = op.getScale().convertToDouble()}), ",")};
  const auto addField = [&](const char* field, ir::PagedOperand operand,
                            const std::vector<Factors>& outer, const Factors& row) {
    const std::string rows = addRows(graph, node, node.operands[operand], outer, row, call);
    call.text += concat("\n     .", field, " = ", rows, ",");
  };
  addField("query", ir::kNewQuery, {factors.tokens, heads, groups}, keyWidth);
  addField("key", ir::kNewKey, {factors.tokens, heads}, keyWidth);
  addField("value", ir::kNewValue, {factors.tokens, heads}, valueWidth);

  const Factors pages(factors.slots.begin(), factors.slots.end() - 1);
  const Factors cached = ir::joined(ir::joined(pages, heads), {factors.slots.back()});
  for (const auto& [cache, row] :
       {std::pair(ir::kKeyCache, keyWidth), {ir::kValueCache, valueWidth}}) {
    call.pointers.push_back(
        written(cacheOf(graph, node, node.operands[cache], ir::joined(cached, row))));
  }
  for (const ir::PagedOperand table : {ir::kSequences, ir::kPages}) {
    call.pointers.push_back(tableOf(graph, node, node.operands[table]));
  }
  Node* scratch = target == Target::Cuda
                      ? graph.addScratch(DType::F32, kernels::pagedScratchFloats(width))
                      : nullptr;
  Node* out = graph.add(
      {.kind = node.kind,
       .type = node.type,
       .dims = node.dims,
       .operands = node.operands,
       .result = ir::joined(ir::joined(ir::joined(factors.tokens, heads), groups), valueWidth),
       .name = node.name,
       .isStored = true});
  call.pointers.push_back(written(out));
  if (scratch != nullptr) call.pointers.push_back(written(scratch));
  call.text += concat("\n     .keyCache = @, .valueCache = @,\n     .sequences = @, .pages = @,",
                      "\n     .out = @}", scratch != nullptr ? ", @, stream" : "", ");");
  call.work = workOf(node);
  out->call = std::move(call);
  becomeView(node, {out, out->result}, out->dims, Factors(node.result));
}

}  // namespace partita::backend
