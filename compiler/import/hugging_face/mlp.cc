#include "compiler/import/hugging_face/mlp.h"

namespace partita::hugging_face {

Value gatedMlp(Network& network, const std::string& module, Value x, int64_t inner,
               const MlpSpec& spec) {
  const LinearSpec linear{.hasBias = spec.hasBias};
  Value packed;
  if (spec.isPacked) packed = network.linear(module + ".gate_up_proj", x, 2 * inner, linear);
  const auto projected = [&](const std::string& projection, int64_t start) {
    return packed ? network.in(projection).slice(packed, -1, start, inner)
                  : network.linear(projection, x, inner, linear);
  };
  const Value gate = network.activation(module + ".act_fn", projected(module + ".gate_proj", 0),
                                        spec.activationKey);
  const Value gated = network.multiply(module, gate, projected(module + ".up_proj", inner));
  return network.linear(module + ".down_proj", gated, widthOf(x), linear);
}

}  // namespace partita::hugging_face
