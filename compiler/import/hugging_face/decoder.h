#pragma once

#include "compiler/import/hugging_face/network.h"

namespace partita::hugging_face {

// How a family differs from Llama. The defaults are for fields that its config leaves out.
struct DecoderSpec {
  int64_t defaultVocabulary = 0;
  int64_t defaultIntermediate = 0;
  int64_t defaultPositions = 0;
  std::optional<int64_t> defaultKeyHeads;
  std::optional<int64_t> defaultHeadWidth;

  bool hasQkvBias = false;
  bool hasOutputBias = false;
  bool hasMlpBias = false;
  bool normalizesHeads = false;
  // How far back sliding layers see; 0 if none slide. `layer_types` overrides which ones do.
  int64_t window = 0;
  int64_t firstSlidingLayer = 0;
};

// RMS norms, rotary and grouped attention, and gated MLPs.
void buildDecoder(Network& network, const DecoderSpec& spec);

}  // namespace partita::hugging_face
