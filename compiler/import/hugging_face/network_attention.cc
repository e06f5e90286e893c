#include "base/support/error.h"
#include "compiler/import/hugging_face/network.h"
#include "ir/dialect/types.h"

namespace partita::hugging_face {

Value Network::attention(const std::string& module, Value query, Value key, Value value,
                         const SelfAttentionSpec& spec) {
  const int64_t heads = ir::shapeOf(query)[2];
  const int64_t keyHeads = ir::shapeOf(key)[2];
  const bool isGrouped = heads != keyHeads;
  ir::Builder& builder = in(module);
  if (isGrouped) {
    query = builder.reshape(query,
                            {task_.batch, task_.seq, keyHeads, heads / keyHeads, widthOf(query)});
  }
  const Shape joined = {task_.batch, task_.seq, heads * widthOf(value)};
  const Value sinks = spec.sinks && isGrouped
                          ? builder.reshape(spec.sinks, {keyHeads, heads / keyHeads})
                          : spec.sinks;
  const std::string letters = isGrouped ? "kg" : "k";
  const ir::AttentionSpec fused{
      .equation = concat("bi", letters, "d,bjkd,bjke,bj", sinks ? "," + letters : "",
                         task_.isPacked ? ",bi,bj" : "", "->bi", letters, "e"),
      .queries = "i",
      .scale = spec.scale,
      .causal = spec.causal,
      .window = ragged_ || spec.window < task_.seq ? spec.window : 0,
      .softCap = spec.softCap,
      .packed = task_.isPacked,
      .dropout = spec.dropout};
  std::vector<Value> operands = {query, key, value, keyMask_};
  if (sinks) operands.push_back(sinks);
  if (task_.isPacked) operands.insert(operands.end(), {documents_, documents_});
  const Value mixed = ragged_ ? ragged_->attend(query, key, value, sinks, fused)
                              : builder.attention(fused, operands);
  return builder.reshape(ir::Builder::name(mixed, module), joined);
}

}  // namespace partita::hugging_face
