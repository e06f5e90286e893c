// Granite: Llama with four multipliers, and perhaps with experts.

#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/experts.h"
#include "compiler/import/hugging_face/families.h"

namespace partita::hugging_face {
namespace {

DecoderSpec graniteSpec(Network& network) {
  const Config& config = network.config();
  DecoderSpec spec = llamaSpec(network);
  spec.attentionScale = config.positive("attention_multiplier");
  spec.embeddingScale = config.positive("embedding_multiplier");
  spec.residualScale = config.positive("residual_multiplier");
  spec.head.logitScale = 1 / config.positive("logits_scaling");
  return spec;
}

// Its weights are always packed, under the published files' names or those of transformers 5.
Value expertLayer(Network& network, const std::string& mlp, Value x) {
  const Config& config = network.config();
  const int64_t count = expertCount(config, "num_local_experts", "num_local_experts");
  const std::string module = mlp + ".experts";
  if (network.checkpoint().hasModule(module)) {
    const Routes routes = softmaxRouter(network, mlp + ".router", x, {count});
    return routedMlp(network, mlp, x, routes, "intermediate_size");
  }
  const int64_t width = widthOf(x), inner = config.integer("intermediate_size");
  const Routes routes = softmaxRouter(network, mlp + ".router.layer", x, {count});
  const Value gateUp = network.weight(mlp + ".input_linear.weight", {count, 2 * inner, width});
  return runExperts(network, module, x, routes,
                    {.gateUp = network.in(module).reshape(gateUp, {count, 2, inner, width}),
                     .down = network.weight(mlp + ".output_linear.weight", {count, width, inner})});
}

}  // namespace

void buildGranite(Network& network) { buildDecoder(network, graniteSpec(network)); }

void buildGraniteMoe(Network& network) {
  DecoderSpec spec = graniteSpec(network);
  spec.mlpModule = "block_sparse_moe";
  spec.expertLayer = [&](const std::string& mlp, Value x) { return expertLayer(network, mlp, x); };
  buildDecoder(network, spec);
}

}  // namespace partita::hugging_face
