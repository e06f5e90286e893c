#pragma once

#include <set>
#include <span>

#include "base/program/manifest.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/tensor_file.h"

namespace partita::runtime {

// Refuses a caller's tensor whose type, shape and size disagree.
DType checkGivenTensor(const std::string& name, int64_t type, const Shape& shape,
                       std::span<const std::byte> bytes);
// The same, and a copy.
HostTensor copyGivenTensor(std::string name, int64_t type, Shape shape,
                           std::span<const std::byte> bytes);

// Refuses a name that comes twice.
template <class Tensor>
void checkNamesDiffer(const std::vector<Tensor>& tensors) {
  std::set<std::string_view> names;
  for (const Tensor& tensor : tensors) {
    if (names.insert(tensor.name).second) continue;
    refuse("tensor ", printable(tensor.name), " is given twice");
  }
}

// Whether an input or an output is the runtime's own, and so no part of the API.
inline bool isReserved(const Manifest& manifest, std::string_view name) {
  return manifest.training && name.starts_with(training::kReservedPrefix);
}

}  // namespace partita::runtime
