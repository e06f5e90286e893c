#include "compiler/import/hugging_face/written_attention.h"

#include "llvm/ADT/StringSet.h"

#include "base/support/error.h"
#include "ir/builder/builder.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "ir/ops/attention_factors.h"

namespace partita::hugging_face {
namespace {

using ir::Function;
using mlir::Value;

// [batch, 1..., queries or 1, keys]
Value buildVisibility(ir::Builder& builder, ir::AttentionOp op) {
  const Shape tokens = ir::shapeOf(op.getMask());
  const int64_t seq = tokens.back(), window = ir::traitsOf(op).window;
  Shape shape(ir::rankOf(op.getQuery()), 1);
  shape.front() = tokens.front();
  shape.back() = seq;
  Value isVisible = builder.reshape(op.getMask(), shape);
  if (!op.getCausal()) return isVisible;
  const auto require = [&](Function function, Value left, Value right) {
    isVisible = builder.elementwise(Function::And,
                                    {isVisible, builder.elementwise(function, {left, right})});
  };
  const Value queries = builder.reshape(builder.iota(seq), {seq, 1});
  const Value keys = builder.iota(seq);
  require(Function::LessEqual, keys, queries);
  if (window > 0) {
    require(Function::Less, builder.elementwise(Function::Sub, {queries, keys}),
            builder.integer(window).value);
  }
  return isVisible;
}

// As in the op, a query that sees no key gives 0.
Value buildAttention(ir::Builder& builder, ir::AttentionOp op) {
  constexpr double kHiddenScore = -1e30;
  const ir::AttentionTraits traits = ir::traitsOf(op);
  const std::string heads = ir::rankOf(op.getQuery()) == 5 ? "kg" : "k";
  const Value isVisible = buildVisibility(builder, op);
  const auto whereVisible = [&](Value x, double otherwise) {
    return builder.elementwise(Function::Select, {isVisible, x, builder.scalar(otherwise)});
  };
  Value scores =
      builder.dot(concat("bi", heads, "d,bjkd->b", heads, "ij"), op.getQuery(), op.getKey());
  scores = builder.elementwise(Function::Mul, {scores, builder.scalar(traits.scale)});
  Value weights = whereVisible(builder.softmax(whereVisible(scores, kHiddenScore), {-1}), 0);
  weights = builder.dropout(weights, traits.dropout);
  return builder.dot(concat("b", heads, "ij,bjke->bi", heads, "e"), weights, op.getValue());
}

// As the importer does, so that "/dot" is followed by "/dot_1".
void numberOpsOfModules(mlir::Block& body, const llvm::StringSet<>& modules) {
  llvm::StringMap<int> uses;
  for (mlir::Operation& op : body) {
    const std::string name = ir::nameOf(&op), kind = ir::kindOf(&op);
    const auto [module, last] = llvm::StringRef(name).rsplit('/');
    if (!modules.contains(module) || !last.starts_with(kind)) continue;
    const std::string stem = concat(module.str(), "/", kind);
    const int earlier = uses[stem]++;
    ir::setName(&op, earlier > 0 ? concat(stem, "_", earlier) : stem);
  }
}

}  // namespace

void writeOutAttention(mlir::ModuleOp graph) {
  mlir::Block& body = ir::bodyOf(graph);
  llvm::StringSet<> modules;
  for (ir::AttentionOp op : llvm::to_vector(body.getOps<ir::AttentionOp>())) {
    if (!op.getDropout() || op.getPacked() || op.getSinks() || op.getSoftCap()) continue;
    // Only a builder that appends names its ops by their kinds.
    mlir::Operation* const last = body.getTerminator()->getPrevNode();
    ir::Builder builder(graph);
    builder.setScope(ir::nameOf(op));
    modules.insert(builder.scope());
    op.getResult().replaceAllUsesWith(buildAttention(builder, op));
    while (last->getNextNode() != body.getTerminator()) last->getNextNode()->moveBefore(op);
    op.erase();
  }
  numberOpsOfModules(body, modules);
}

}  // namespace partita::hugging_face
