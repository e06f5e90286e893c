#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "runtime/core/device.h"

namespace partita::runtime {

// The addresses of Step::attention.
struct AttentionOperands {
  const void *query, *key, *value, *bias;
  void* out;
};

// An attention in cuDNN's terms.
struct FusedAttention {
  // Over [batch, head, position, column]. A size of 1 in the bias is broadcast.
  struct Tensor {
    DType type;
    std::array<int64_t, 4> sizes, strides;

    auto operator<=>(const Tensor&) const = default;
  };
  // Which corner of the scores the causal diagonal runs through.
  enum class Diagonal { None, TopLeft, BottomRight };
  struct Gradients {
    Tensor out, query, key, value;

    auto operator<=>(const Gradients&) const = default;
  };

  Tensor query, key, value, out;
  std::optional<Tensor> bias;
  float scale = 1;
  Diagonal diagonal = Diagonal::None;
  int64_t window = 0;
  std::optional<Tensor> statistics;
  std::optional<Gradients> gradients;  // Set for the backward call.

  auto operator<=>(const FusedAttention&) const = default;
};

// Or else why not, for all that cuDNN is known to refuse, fault on or get wrong. The result must
// not be empty.
std::variant<FusedAttention, std::string_view> fuseAttention(const Attention& problem,
                                                             const AttentionOperands& operands);
std::variant<FusedAttention, std::string_view> fuseAttentionBackward(
    const Attention& problem, const AttentionGradientStrides& strides,
    const AttentionBackwardOperands& operands);

// To queue before cuDNN's backward call, which is not told of some keys that no query sees, and
// promises nothing for the others.
void clearUnseenKeys(const Attention& problem, const AttentionGradientStrides& strides,
                     const AttentionBackwardOperands& operands, void* stream);

}  // namespace partita::runtime
