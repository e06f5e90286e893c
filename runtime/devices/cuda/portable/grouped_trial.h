#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/core/device.h"
#include "runtime/devices/cuda/portable/expert_kernels.h"

namespace partita::runtime {

using GroupedQueue = std::function<void(const GroupedProduct&)>;

// Runs a small, skewed product of the same form and types as `like` in the runtime's own kernel and
// in each rival, and describes the first difference. It waits for the device, and overwrites
// kTrialBytes of `room`.
std::optional<std::string> findTrialFault(Device& device, std::byte* room,
                                          const GroupedMatmul& like,
                                          const std::vector<GroupedQueue>& rivals);

constexpr int64_t kTrialBytes = int64_t{8} << 20;

}  // namespace partita::runtime
