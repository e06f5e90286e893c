#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/core/device.h"
#include "runtime/devices/cuda/portable/fused_attention.h"

namespace partita::runtime {

// Attention on cuDNN. The first of a kind builds its plan, which may allocate; later ones only
// queue work, and so can be captured.
class CudnnAttention {
 public:
  virtual ~CudnnAttention() = default;

  // Both return why not, with nothing queued, if cuDNN refuses.
  virtual std::optional<std::string> queue(const FusedAttention& problem,
                                           const AttentionOperands& operands,
                                           float* statistics) = 0;
  virtual std::optional<std::string> queueBackward(const FusedAttention& problem,
                                                   const AttentionBackwardOperands& operands,
                                                   const float* statistics) = 0;
};

// Null in a runtime that was built without the headers of cuDNN's frontend.
std::unique_ptr<CudnnAttention> makeCudnnAttention(Device& device, bool isDeterministic);

}  // namespace partita::runtime
