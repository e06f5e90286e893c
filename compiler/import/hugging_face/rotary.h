#pragma once

#include "compiler/import/hugging_face/network.h"

namespace partita::hugging_face {

inline constexpr std::string_view kFullAttention = "full_attention";
inline constexpr std::string_view kSlidingAttention = "sliding_attention";

// How a family's config describes its rotation. The keys are those outside `rope_parameters`.
struct RopeSpec {
  std::string baseKey = "rope_theta";
  // For the share of a head's features that rotate. Without one, the family rotates whole heads.
  std::string shareKey;
  std::vector<std::string> longRopeAliases;
  // If `rope_parameters` has a section for each type of layer, the one to read.
  std::string_view layerType;
  // Features 2i and 2i + 1 turn together. They come out with the even ones first.
  bool isInterleaved = false;
};

// Rotary position embedding, as the config's `rope_parameters` or older fields describe it.
class Rotary {
 public:
  // `positions` is the config's max_position_embeddings. Refuses a sequence that they cannot cover.
  Rotary(Network& network, const std::string& module, int64_t headWidth, int64_t positions,
         const RopeSpec& spec);

  // What DeepSeek multiplies attention's scale by, for a stretched rotation.
  double scoreScale() const;
  // x is [batch, seq, heads, headWidth].
  Value apply(const std::string& module, Value x) const;

 private:
  Network& network_;
  Config scaling_;
  bool isInterleaved_;
  int64_t pairs_ = 0;  // Feature i turns with i + pairs_, and those from 2 * pairs_ on stay.
  // The positions' shape, and then headWidth. The first sine of each pair is negated, which saves
  // negating the features.
  Value cosines_;
  Value sines_;
};

}  // namespace partita::hugging_face
