#include "base/support/error.h"
#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/experts.h"
#include "compiler/import/hugging_face/families.h"
#include "compiler/import/hugging_face/latent_attention.h"

namespace partita::hugging_face {
namespace {

// The code in DeepSeek's own folders follows these fields, and transformers ignores them.
void refuseOtherRouters(const Config& config) {
  for (const auto& [key, only] :
       {std::pair("scoring_func", "sigmoid"), {"topk_method", "noaux_tc"}}) {
    if (config.isSet(key) && config.text(key) != only) {
      config.refuseField(key, concat(", but the router of deepseek_v3 is always ", only));
    }
  }
  if (config.isSet("moe_layer_freq") && config.integer("moe_layer_freq") != 1) {
    config.refuseField("moe_layer_freq",
                       ", but every layer after first_k_dense_replace has experts");
  }
}

Value expertLayer(Network& network, const std::string& mlp, Value x) {
  const Config& config = network.config();
  const Routes routes = sigmoidRouter(network, mlp + ".gate", x,
                                      expertCount(config, "n_routed_experts", "num_local_experts"));
  const Value routed = routedMlp(network, mlp, x, routes, "moe_intermediate_size");
  const std::string shared = mlp + ".shared_experts";
  const int64_t inner =
      config.integer("n_shared_experts", std::nullopt, 0) * config.integer("moe_intermediate_size");
  if (inner > 0) return network.add(shared, routed, gatedMlp(network, shared, x, inner));
  network.carryAlong(shared);
  return routed;
}

// They follow the model's own layers in the file, and transformers neither runs nor saves them.
void passOverPredictionLayers(Network& network) {
  for (int64_t index = network.layerCount("num_hidden_layers");; ++index) {
    const std::string layer = concat("layers.", index);
    if (!network.checkpoint().hasModule(layer + ".eh_proj")) return;
    network.passOver(layer);
  }
}

}  // namespace

void buildDeepseekV3(Network& network) {
  const Config& config = network.config();
  refuseOtherRouters(config);
  refuseWindow(network);
  const int64_t dense = config.integer("first_k_dense_replace", std::nullopt, 0);
  DecoderSpec spec;
  spec.attention = latentAttention(network);
  spec.hasExperts = [dense](int64_t layer) { return layer >= dense; };
  spec.expertLayer = [&](const std::string& mlp, Value x) { return expertLayer(network, mlp, x); };
  buildDecoder(network, spec);
  passOverPredictionLayers(network);
}

}  // namespace partita::hugging_face
