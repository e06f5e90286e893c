#pragma once

// The MLPs of an expert layer, which all run as two grouped products: MODULE.gate_up and
// MODULE.down. Their results at the chosen pairs are [experts, batch, seq, width].

#include <functional>

#include "compiler/import/hugging_face/router.h"

namespace partita::hugging_face {

struct Experts {
  Value gateUp, down;
  Value gateUpBias, downBias;  // May be null. Each is like its weight without the `in` dimension.
  // Not [experts, 2, inner, width] and [experts, width, inner], but [experts, width, inner, 2] and
  // [experts, inner, width].
  bool isInterleaved = false;
  // In place of hidden_act(gate) * up.
  std::function<Value(Value gate, Value up)> activation;
};

// How an expert's projections are named where each is stored alone.
struct ExpertNames {
  std::string gate = "gate_proj", up = "up_proj", down = "down_proj";
};

// Each token's weighted sum of its experts' results.
Value runExperts(Network& network, const std::string& module, Value x, const Routes& routes,
                 const Experts& experts);

// The same with the weights of MLP.experts, stored for each expert or packed. The config's
// `innerKey` gives their width.
Value routedMlp(Network& network, const std::string& mlp, Value x, const Routes& routes,
                const std::string& innerKey, const ExpertNames& names = {});

}  // namespace partita::hugging_face
