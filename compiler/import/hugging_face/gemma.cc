// Gemma 2, and Gemma 3: the text model, alone or as a part of the model that also reads images.

#include <cmath>

#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/families.h"

namespace partita::hugging_face {
namespace {

DecoderSpec gemmaSpec(const Config& config) {
  if (config.flag("use_bidirectional_attention")) {
    config.refuseField("use_bidirectional_attention", "; only causal Gemma models are supported");
  }
  DecoderSpec spec = alternatingWindows(config);
  spec.mlp.activationKey = "hidden_activation";
  spec.normPlace = NormPlace::Around;
  spec.normScale = NormScale::OnePlusWeight;
  spec.attentionScale = 1 / std::sqrt(config.positive("query_pre_attn_scalar"));
  spec.embeddingScale = std::sqrt(config.integer("hidden_size"));
  return spec;
}

DecoderSpec gemma3Spec(const Config& config) {
  if (config.isSet("attn_logit_softcapping")) {
    config.refuseField("attn_logit_softcapping",
                       ", which transformers ignores for this model_type; set it to null");
  }
  DecoderSpec spec = gemmaSpec(config);
  spec.headNorm = HeadNorm::EachHead;
  const int64_t period = config.integer("sliding_window_pattern");
  spec.slides = [period](int64_t layer) { return (layer + 1) % period != 0; };
  spec.rope = {.layerType = kFullAttention};
  spec.slidingRope = RopeSpec{.baseKey = "rope_local_base_freq", .layerType = kSlidingAttention};
  return spec;
}

// A null turns the cap off.
std::optional<double> capOf(const Config& config, const std::string& key) {
  return config.isSet(key) ? std::optional(config.positive(key)) : std::nullopt;
}

}  // namespace

void buildGemma2(Network& network) {
  const Config& config = network.config();
  DecoderSpec spec = gemmaSpec(config);
  spec.attentionCap = capOf(config, "attn_logit_softcapping").value_or(0);
  spec.head.logitCap = capOf(config, "final_logit_softcapping");
  buildDecoder(network, spec);
}

void buildGemma3Text(Network& network) {
  const Config& config = network.config();
  DecoderSpec spec = gemma3Spec(config);
  spec.head.logitCap = capOf(config, "final_logit_softcapping");
  buildDecoder(network, spec);
}

// transformers' class for this model caps no logits, whatever the text model's config says.
void buildGemma3(Network& network) {
  DecoderSpec spec = gemma3Spec(network.config());
  // Releases of transformers nest the modules in two ways. An export must agree with the names of
  // the weights that it carries along, so the file's way stays.
  if (const Checkpoint::Entry* newer = network.checkpoint().find("language_model.norm.weight")) {
    spec.base = newer->tensor.name.substr(0, newer->tensor.name.rfind("norm."));
  } else {
    spec.base = "language_model.model.";
    spec.languageHead = "language_model.lm_head";
  }
  buildDecoder(network, spec);
  network.carryAlong("vision_tower");
  network.carryAlong("multi_modal_projector");
}

}  // namespace partita::hugging_face
