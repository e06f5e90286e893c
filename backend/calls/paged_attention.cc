// Paged attention as its kernels take it: strides for the new tokens, and dense caches.

#include "backend/calls/calls.h"
#include "backend/graph/view.h"
#include "backend/step/builder.h"
#include "base/support/error.h"
#include "ir/ops/attention_factors.h"
#include "runtime/kernels/paged_problem.h"

namespace partita::backend {
namespace {

struct Rows {
  Pointer first;
  Strides strides;
};

// The operand, which lies along `outer` with any strides.
Rows rowsOf(LocalGraph& graph, const Node& node, const Operand& operand,
            const std::vector<Factors>& outer, const Factors& width) {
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
  Rows rows{view.use()};
  for (const Factors& factors : outer) rows.strides.push_back(*view.strideOf(factors));
  return rows;
}

bool hasOneCache(const Node& node) {
  return node.operands[ir::kKeyCache].node == node.operands[ir::kValueCache].node;
}

// Dense along the query heads, in the result's type.
Pointer sinksOf(LocalGraph& graph, const Node& node, const Factors& order) {
  if (node.operands.size() <= ir::kPagedSinks) return {};
  Operand sinks = node.operands[ir::kPagedSinks];
  if (sinks.node->type != node.type) {
    sinks = graph.addMap(node, Function::Cast, node.type, {sinks}, sinks.factors);
  }
  return densePointer(graph, node, sinks, order);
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
void setWork(step::PagedAttentionOp call, const Node& node, const ir::FactorRule& rule) {
  const auto bytesOf = [&](ir::PagedOperand of) { return node.operands[of].node->usualBytes(); };
  const double share = llvm::any_of(node.dims, std::mem_fn(&Dim::varies)) ? 0 : rule.productShare;
  double multiplications = 0;
  for (const Factors& product : rule.products) {
    double points = share;
    for (int factor : product) points *= static_cast<double>(node.dims[factor].largestExtent());
    multiplications += points;
  }
  call.setMultiplications(llvm::APFloat(multiplications));
  call.setWrittenBytes(llvm::APFloat(node.usualBytes()));
  const double ofValues =
      hasOneCache(node) ? 0 : bytesOf(ir::kNewValue) + share * bytesOf(ir::kValueCache);
  call.setReadBytes(llvm::APFloat(bytesOf(ir::kNewQuery) + bytesOf(ir::kNewKey) +
                                  share * bytesOf(ir::kKeyCache) + ofValues));
}

}  // namespace

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::PagedAttentionOp op) {
  LocalGraph& graph = into.graph;
  const ir::PagedFactors factors = ir::pagedFactorsOf(op);
  const auto asIn = [&](ir::PagedOperand operand, const Factors& some) {
    return ir::common(node.operands[operand].factors, some);
  };
  const Factors heads = asIn(ir::kKeyCache, factors.heads);
  const Factors groups = asIn(ir::kNewQuery, factors.groups);
  const Factors keyWidth = asIn(ir::kKeyCache, factors.keyWidth);
  const Factors valueWidth = asIn(ir::kValueCache, factors.valueWidth);
  const int64_t width = node.countOf(keyWidth).largest();

  const std::vector<Operand>& operands = node.operands;
  const Rows query =
      rowsOf(graph, node, operands[ir::kNewQuery], {factors.tokens, heads, groups}, keyWidth);
  const Rows key = rowsOf(graph, node, operands[ir::kNewKey], {factors.tokens, heads}, keyWidth);
  const Rows value =
      rowsOf(graph, node, operands[ir::kNewValue], {factors.tokens, heads}, valueWidth);
  const Factors slots(factors.slots.begin(), factors.slots.end() - 1);
  const Factors cached = ir::joined(ir::joined(slots, heads), {factors.slots.back()});
  Node* keyCache = cacheOf(graph, node, operands[ir::kKeyCache], ir::joined(cached, keyWidth));
  Node* valueCache = hasOneCache(node) ? keyCache
                                       : cacheOf(graph, node, operands[ir::kValueCache],
                                                 ir::joined(cached, valueWidth));
  const Pointer sequences = tableOf(graph, node, operands[ir::kSequences]);
  const Pointer pages = tableOf(graph, node, operands[ir::kPages]);
  const Pointer sinks = sinksOf(graph, node, ir::joined(heads, groups));
  Node* scratch = into.target == Target::Cuda
                      ? graph.addScratch(DType::F32, kernels::pagedScratchFloats(width))
                      : nullptr;
  Node* out =
      addResult(graph, node, node.type,
                ir::joined(ir::joined(ir::joined(factors.tokens, heads), groups), valueWidth));

  auto call = into.builder.call<step::PagedAttentionOp>(*out, {query.first,
                                                               key.first,
                                                               value.first,
                                                               {keyCache},
                                                               {valueCache},
                                                               sequences,
                                                               pages,
                                                               {out},
                                                               {scratch},
                                                               sinks});
  const auto sizeOf = [&](ir::PagedOperand table) {
    return node.countOf(operands[table].factors).largest();
  };
  if (!graph.generation) {
    call.setTokenCount(node.countOf(factors.tokens));
    call.setSequenceCount(sizeOf(ir::kSequences) / kSequenceWords);
  }
  const uint64_t longest =
      graph.generation ? graph.generation->maxContext : sizeOf(ir::kPages) * kPageTokens;
  call.setHeads(node.countOf(heads));
  call.setGroups(node.countOf(groups));
  call.setWidth(width);
  call.setLongest(longest);
  call.setWindow(op.getWindow() == 0 ? longest : std::min(op.getWindow(), longest));
  call.setScaleAttr(
      mlir::Builder(op).getF32FloatAttr(static_cast<float>(op.getScale().convertToDouble())));
  if (op.getSoftCap()) {
    call.setSoftCapAttr(mlir::Builder(op).getF32FloatAttr(static_cast<float>(ir::softCapOf(op))));
  }
  call.setQueryStrides(query.strides);
  call.setKeyStrides(key.strides);
  call.setValueStrides(value.strides);
  setWork(call, node, op.factorRule());
  return {out};
}

}  // namespace partita::backend
