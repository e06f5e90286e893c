#pragma once

#include "compiler/import/hugging_face/network.h"

namespace partita::hugging_face {

struct MlpSpec {
  bool hasBias = false;
  bool isPacked = false;  // Into gate_up_proj.
  std::string activationKey = "hidden_act";
};

// down_proj(activation(gate_proj(x)) * up_proj(x)), which is `inner` wide in between.
Value gatedMlp(Network& network, const std::string& module, Value x, int64_t inner,
               const MlpSpec& spec = {});

}  // namespace partita::hugging_face
