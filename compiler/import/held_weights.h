#pragma once

#include <memory>
#include <string_view>
#include <vector>

namespace partita {

// Parameters whose values are held in memory name this in place of a file.
constexpr const char* kHeldWeightsFile = "memory";

struct HeldBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

// The values of such parameters, in the order that they would lie in one file.
using HeldWeights = std::vector<HeldBytes>;

inline std::vector<std::string_view> piecesOf(const HeldWeights& weights) {
  std::vector<std::string_view> pieces;
  pieces.reserve(weights.size());
  for (const HeldBytes& held : weights) pieces.push_back(held.bytes);
  return pieces;
}

}  // namespace partita
