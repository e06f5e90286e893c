#include "base/support/error.h"
#include "compiler/import/hugging_face/network.h"
#include "ir/dialect/types.h"

namespace partita::hugging_face {
namespace {

using ir::Builder;
using ir::Function;

// Over the keys of [batch, heads..., queries, keys]. The sinks may be null.
Value softmaxBeside(Builder& builder, Value scores, Value sinks) {
  if (!sinks) return builder.softmax(scores, {-1});
  Shape ofRows = ir::shapeOf(scores);
  ofRows.back() = 1;
  Shape ofHeads(ofRows.begin() + 1, ofRows.end());
  ofHeads.end()[-2] = 1;
  const Value column = builder.broadcast(builder.reshape(sinks, ofHeads), ofRows);
  const Value all = builder.softmax(builder.concatenate({scores, column}, -1), {-1});
  return builder.slice(all, -1, 0, widthOf(scores));
}

}  // namespace

Value Network::attention(const std::string& module, Value query, Value key, Value value,
                         const SelfAttentionSpec& spec) {
  const int64_t heads = ir::shapeOf(query)[2];
  const int64_t keyHeads = ir::shapeOf(key)[2];
  const bool isGrouped = heads != keyHeads;
  Builder& builder = in(module);
  if (isGrouped) {
    query = builder.reshape(query,
                            {task_.batch, task_.seq, keyHeads, heads / keyHeads, widthOf(query)});
  }
  const Shape joined = {task_.batch, task_.seq, heads * widthOf(value)};
  if (!ragged_ && spec.dropout > 0) {
    return builder.reshape(attentionWithDropout(module, query, key, value, spec), joined);
  }
  const Value sinks = spec.sinks && isGrouped
                          ? builder.reshape(spec.sinks, {keyHeads, heads / keyHeads})
                          : spec.sinks;
  const std::string letters = isGrouped ? "kg" : "k";
  const ir::AttentionSpec fused{
      .equation =
          concat("bi", letters, "d,bjkd,bjke,bj", sinks ? "," + letters : "", "->bi", letters, "e"),
      .queries = "i",
      .scale = spec.scale,
      .causal = spec.causal,
      .window = ragged_ || spec.window < task_.seq ? spec.window : 0,
      .softCap = spec.softCap};
  std::vector<Value> operands = {query, key, value, keyMask_};
  if (sinks) operands.push_back(sinks);
  const Value mixed = ragged_ ? ragged_->attend(query, key, value, sinks, fused)
                              : builder.attention(fused, operands);
  return builder.reshape(Builder::name(mixed, module), joined);
}

// The fused op has no dropout. As in it, a query that sees no key gives 0.
Value Network::attentionWithDropout(const std::string& module, Value query, Value key, Value value,
                                    const SelfAttentionSpec& spec) {
  constexpr double kHiddenScore = -1e30;
  const std::string heads = ir::rankOf(query) == 5 ? "kg" : "k";
  Builder& builder = in(module);
  Shape maskShape(ir::rankOf(query), 1);
  maskShape.front() = task_.batch;
  maskShape.back() = task_.seq;
  Value isVisible = builder.reshape(keyMask_, maskShape);
  const auto require = [&](Function function, Value left, Value right) {
    isVisible = builder.elementwise(Function::And,
                                    {isVisible, builder.elementwise(function, {left, right})});
  };
  if (spec.causal) {
    const Value queries = builder.reshape(builder.iota(task_.seq), {task_.seq, 1});
    const Value keys = builder.iota(task_.seq);
    require(Function::LessEqual, keys, queries);
    if (spec.window > 0 && spec.window < task_.seq) {
      require(Function::Less, builder.elementwise(Function::Sub, {queries, keys}),
              builder.integer(spec.window).value);
    }
  }
  const auto whereVisible = [&](Value x, double otherwise) {
    return builder.elementwise(Function::Select, {isVisible, x, builder.scalar(otherwise)});
  };
  Value scores = builder.dot(concat("bi", heads, "d,bjkd->b", heads, "ij"), query, key);
  scores = builder.elementwise(Function::Mul, {scores, builder.scalar(spec.scale)});
  if (spec.softCap != 0) {
    scores = builder.elementwise(Function::Tanh, {scale(module, scores, 1 / spec.softCap)});
    scores = scale(module, scores, spec.softCap);
  }
  Value weights = softmaxBeside(builder, whereVisible(scores, kHiddenScore), spec.sinks);
  weights = builder.dropout(whereVisible(weights, 0), spec.dropout);
  return builder.dot(concat("b", heads, "ij,bjke->bi", heads, "e"), weights, value);
}

}  // namespace partita::hugging_face
