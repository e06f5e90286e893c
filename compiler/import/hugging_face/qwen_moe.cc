// The Qwen models with experts.

#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/experts.h"
#include "compiler/import/hugging_face/families.h"

namespace partita::hugging_face {
namespace {

DecoderSpec qwenMoeSpec(Network& network, int64_t experts) {
  const Config& config = network.config();
  DecoderSpec spec;
  spec.hasExperts = [experts, dense = config.integers("mlp_only_layers"),
                     step = config.integer("decoder_sparse_step")](int64_t layer) {
    return experts > 0 && (layer + 1) % step == 0 && !llvm::is_contained(dense, layer);
  };
  spec.expertLayer = [&network, experts](const std::string& mlp, Value x) {
    const Routes routes = softmaxRouter(network, mlp + ".gate", x,
                                        {experts, network.config().flag("norm_topk_prob")});
    return routedMlp(network, mlp, x, routes, "moe_intermediate_size");
  };
  return spec;
}

Value addSharedExpert(Network& network, const std::string& mlp, Value x, Value routed) {
  const std::string shared = mlp + ".shared_expert", gate = shared + "_gate";
  const int64_t inner =
      network.config().integer("shared_expert_intermediate_size", std::nullopt, 0);
  if (inner == 0) {
    network.carryAlong(shared);
    network.carryAlong(gate);
    return routed;
  }
  const Value result = gatedMlp(network, shared, x, inner);
  const Value logit = network.linear(gate, x, 1, {.hasBias = false});
  const Value share = network.in(gate).elementwise(ir::Function::Sigmoid, {logit});
  return network.add(shared, routed, network.multiply(gate, share, result));
}

}  // namespace

void buildQwen2Moe(Network& network) {
  const Config& config = network.config();
  DecoderSpec spec = qwenMoeSpec(network, expertCount(config, "num_experts", "num_experts", 0));
  spec.hasQkvBias = config.flag("qkv_bias");
  if (config.flag("use_sliding_window")) {
    spec.window = slidingWindow(config);
    // Unlike in qwen2, the first layers are the ones that slide.
    const int64_t end = config.integer("max_window_layers", std::nullopt, 0);
    spec.slides = [end](int64_t layer) { return layer % 2 == 0 && layer < end; };
  }
  spec.expertLayer = [&, routed = spec.expertLayer](const std::string& mlp, Value x) {
    return addSharedExpert(network, mlp, x, routed(mlp, x));
  };
  buildDecoder(network, spec);
}

void buildQwen3Moe(Network& network) {
  const Config& config = network.config();
  DecoderSpec spec =
      qwenMoeSpec(network, expertCount(config, "num_experts", "num_local_experts", 0));
  spec.hasQkvBias = spec.hasOutputBias = config.flag("attention_bias");
  spec.headNorm = HeadNorm::EachHead;
  if (config.flag("use_sliding_window")) spec.window = windowOfAllLayers(config);
  buildDecoder(network, spec);
}

}  // namespace partita::hugging_face
