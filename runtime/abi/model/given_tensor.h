#pragma once

#include <span>

#include "base/program/manifest.h"
#include "base/tensors/tensor_file.h"

namespace partita::runtime {

// Copies a tensor from a caller's memory. Refuses one whose type, shape and size disagree.
HostTensor copyGivenTensor(std::string name, int64_t type, Shape shape,
                           std::span<const std::byte> bytes);

// Refuses a name that comes twice.
void checkNamesDiffer(const std::vector<HostTensor>& tensors);

// Whether an input or an output is the runtime's own, and so no part of the API.
inline bool isReserved(const Manifest& manifest, std::string_view name) {
  return manifest.training && name.starts_with(training::kReservedPrefix);
}

}  // namespace partita::runtime
