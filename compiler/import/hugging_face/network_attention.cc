#include "base/support/error.h"
#include "compiler/import/hugging_face/network.h"
#include "ir/dialect/types.h"

namespace partita::hugging_face {

using ir::Builder;
using ir::Function;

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
  if (ragged_) {
    const Value mixed = ragged_->attend(query, key, value, spec.scale, spec.window);
    return builder.reshape(Builder::name(mixed, module), joined);
  }
  if (spec.dropout > 0) {
    return builder.reshape(attentionWithDropout(module, query, key, value, spec), joined);
  }
  const Value mixed = builder.attention(
      {.equation = isGrouped ? "bikgd,bjkd,bjke,bj->bikge" : "bikd,bjkd,bjke,bj->bike",
       .queries = "i",
       .scale = spec.scale,
       .causal = spec.causal,
       .window = spec.window < task_.seq ? spec.window : 0},
      {query, key, value, keyMask_});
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
  Value weights = whereVisible(builder.softmax(whereVisible(scores, kHiddenScore), {-1}), 0);
  weights = builder.dropout(weights, spec.dropout);
  return builder.dot(concat("b", heads, "ij,bjke->bi", heads, "e"), weights, value);
}

}  // namespace partita::hugging_face
