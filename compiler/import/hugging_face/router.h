#pragma once

// What picks each token's experts. `module` is the router's, and holds its weight.

#include "compiler/import/hugging_face/network.h"

namespace partita::hugging_face {

struct Routes {
  Value choices;  // [batch, seq, num_experts_per_tok]
  Value weights;  // [batch, seq, experts], and 0 for those that were not chosen.

  int64_t experts() const { return widthOf(weights); }
};

// The config's number of experts. As in transformers, the field `alias` overrides `key`.
int64_t expertCount(const Config& config, const std::string& key, const std::string& alias,
                    int64_t least = 1);

struct SoftmaxRouterSpec {
  int64_t experts = 0;
  bool isNormalised = true;  // The chosen experts' weights add up to 1.
  bool hasBias = false;
};

// Picks the largest logits, and reports them for the load-balancing loss.
Routes softmaxRouter(Network& network, const std::string& module, Value x,
                     const SoftmaxRouterSpec& spec);

// DeepSeek's, all in f32. It picks by the scores plus a correction bias, within the best groups,
// and weighs by the scores alone.
Routes sigmoidRouter(Network& network, const std::string& module, Value x, int64_t experts);

}  // namespace partita::hugging_face
