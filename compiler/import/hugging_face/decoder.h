#pragma once

#include <functional>

#include "compiler/import/hugging_face/heads.h"
#include "compiler/import/hugging_face/mlp.h"
#include "compiler/import/hugging_face/rotary.h"

namespace partita::hugging_face {

// Where a layer has norms beside its attention and its MLP.
enum class NormPlace { Before, After, Around };
// What the queries and the keys are normalised over.
enum class HeadNorm { None, EachHead, AllHeads };

using Sublayer = std::function<Value(const std::string& module, Value x)>;

// How a family differs from Llama.
struct DecoderSpec {
  bool hasQkvBias = false;
  bool hasOutputBias = false;
  bool packsQkv = false;  // Into qkv_proj.
  bool hasSinks = false;
  std::optional<double> qkvLimit;  // On the size of queries, keys and values, after their norms.
  MlpSpec mlp;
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
  bool needsWindow = false;  // A null `sliding_window` does not turn the sliding off.
  std::function<bool(int64_t layer)> slides = [](int64_t) { return true; };
  std::function<bool(int64_t layer)> rotates = [](int64_t) { return true; };
  RopeSpec rope;
  std::optional<RopeSpec> slidingRope;  // If sliding layers have their own.

  Sublayer attention;    // In place of all of Llama's, with its heads and its rotation.
  Sublayer expertLayer;  // In place of the MLP, in the layers that `hasExperts` picks.
  std::function<bool(int64_t layer)> hasExperts = [](int64_t) { return true; };
  std::string mlpModule = "mlp";

  std::optional<std::string> base;  // In place of the task's.
  std::string languageHead = "lm_head";
  DecoderHeadSpec head;
};

DecoderSpec llamaSpec(Network& network);
// With `attention_bias`, and a window in every other layer from the first on.
DecoderSpec alternatingWindows(const Config& config);

// RMS norms, rotary and grouped attention, and gated MLPs.
void buildDecoder(Network& network, const DecoderSpec& spec);

// The config's `sliding_window`, or 0 if that is null.
int64_t slidingWindow(const Config& config);
// The same for a family that ignores `layer_types`.
int64_t windowOfAllLayers(const Config& config);
// For a family without windows, whose cache transformers would still cut to one.
void refuseWindow(Network& network);

}  // namespace partita::hugging_face
