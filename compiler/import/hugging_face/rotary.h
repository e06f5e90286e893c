#pragma once

#include "compiler/import/hugging_face/network.h"

namespace partita::hugging_face {

// Rotary position embedding, as the config's `rope_parameters` or older fields describe it.
class Rotary {
 public:
  // `positions` is the config's max_position_embeddings. Refuses a sequence that they cannot cover.
  Rotary(Network& network, const std::string& module, int64_t headWidth, int64_t positions);

  // x is [batch, seq, heads, headWidth].
  Value apply(const std::string& module, Value x) const;

 private:
  Network& network_;
  // [seq, headWidth]. The sines' first half is negated, which saves negating half of each head.
  Value cosines_;
  Value sines_;
};

}  // namespace partita::hugging_face
