// Llama, and the families that differ from it in a few fields.

#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/families.h"

namespace partita::hugging_face {
namespace {

DecoderSpec qwenSpec(const Config& config) {
  if (!config.flag("use_sliding_window")) return {};
  const int64_t first = config.integer("max_window_layers", std::nullopt, 0);
  return {.window = slidingWindow(config),
          .slides = [first](int64_t layer) { return layer >= first; }};
}

}  // namespace

DecoderSpec llamaSpec(Network& network) {
  const Config& config = network.config();
  refuseWindow(network);
  const bool hasBias = config.flag("attention_bias");
  return {
      .hasQkvBias = hasBias, .hasOutputBias = hasBias, .mlp = {.hasBias = config.flag("mlp_bias")}};
}

void buildLlama(Network& network) { buildDecoder(network, llamaSpec(network)); }

void buildMistral(Network& network) {
  buildDecoder(network, {.window = slidingWindow(network.config())});
}

void buildQwen2(Network& network) {
  DecoderSpec spec = qwenSpec(network.config());
  spec.hasQkvBias = true;
  buildDecoder(network, spec);
}

void buildQwen3(Network& network) {
  DecoderSpec spec = qwenSpec(network.config());
  spec.hasQkvBias = spec.hasOutputBias = network.config().flag("attention_bias");
  spec.headNorm = HeadNorm::EachHead;
  buildDecoder(network, spec);
}

}  // namespace partita::hugging_face
