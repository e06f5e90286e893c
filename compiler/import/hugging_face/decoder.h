#pragma once

#include <functional>

#include "compiler/import/hugging_face/heads.h"
#include "compiler/import/hugging_face/rotary.h"

namespace partita::hugging_face {

// Where a layer has norms beside its attention and its MLP.
enum class NormPlace { Before, After, Around };
// What the queries and the keys are normalised over.
enum class HeadNorm { None, EachHead, AllHeads };

// How a family differs from Llama. The defaults are for fields that its config leaves out.
struct DecoderSpec {
  int64_t defaultVocabulary = 0;
  int64_t defaultIntermediate = 0;
  int64_t defaultPositions = 0;
  int64_t defaultWidth = 4096;
  int64_t defaultLayers = 32;
  int64_t defaultHeads = 32;
  std::optional<int64_t> defaultKeyHeads;
  std::optional<int64_t> defaultHeadWidth;
  double defaultEpsilon = 1e-6;
  bool isTiedByDefault = false;
  std::string activationKey = "hidden_act";
  std::string defaultActivation = "silu";

  bool hasQkvBias = false;
  bool hasOutputBias = false;
  bool hasMlpBias = false;
  bool packsProjections = false;  // Into qkv_proj and gate_up_proj.
  NormPlace normPlace = NormPlace::Before;
  HeadNorm headNorm = HeadNorm::None;
  NormScale normScale = NormScale::Weight;

  std::optional<double> attentionScale;  // In place of 1 / sqrt(head width).
  double attentionCap = 0;               // See SelfAttentionSpec::softCap.
  double embeddingScale = 1;
  // Of what attention and the MLP add to the hidden state.
  double residualScale = 1;
  double residualDropout = 0;

  // How far back sliding layers see; 0 if none slide. `layer_types` overrides which ones do.
  int64_t window = 0;
  std::function<bool(int64_t layer)> slides = [](int64_t) { return true; };
  std::function<bool(int64_t layer)> rotates = [](int64_t) { return true; };
  RopeSpec rope;
  std::optional<RopeSpec> slidingRope;  // If sliding layers have their own.

  std::optional<std::string> base;  // In place of the task's.
  std::string languageHead = "lm_head";
  DecoderHeadSpec head;
};

DecoderSpec llamaSpec(Network& network);

// RMS norms, rotary and grouped attention, and gated MLPs.
void buildDecoder(Network& network, const DecoderSpec& spec);

// The config's `sliding_window`, or 0 if that is null.
int64_t slidingWindow(const Config& config, int64_t fallback);
// For a family without windows, whose cache transformers would still cut to one.
void refuseWindow(Network& network);

}  // namespace partita::hugging_face
