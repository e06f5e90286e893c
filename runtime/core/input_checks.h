#pragma once

// How `run` and `train` alike treat a user's tensors.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/program/labels.h"
#include "base/program/manifest.h"
#include "base/tensors/tensor_file.h"

namespace partita::runtime {

// Starts a refusal about a tensor's element.
using ElementNamer = std::function<std::string(int64_t element)>;

// The first few, for a message.
std::string listNames(const std::vector<std::string>& names);
// Whether a few edits, ignoring case, turn one name into the other.
bool looksLike(std::string_view given, std::string_view wanted);
// Refuses to pass over `extras` if one may be the optional input that is absent.
void refuseMisspelling(const std::string& absent, const std::vector<std::string>& extras);
// Refuses to pass over a tensor that transformers would use.
void checkExtra(const Manifest& manifest, const std::string& name);
std::string inputNames(const Manifest& manifest);

// Refuses a value that `type` cannot hold.
HostTensor convertInput(HostTensor tensor, DType type, const ElementNamer& nameElement = {});
HostTensor filledTensor(const PlacedTensor& input, const Shape& shape, int64_t value);
void checkLabels(const training::LabelColumn& column, const HostTensor& labels,
                 const ElementNamer& nameElement);

// Whether it is one of the scalars that the runtime gives a training step.
bool isSetting(const ProgramInput& input);
// The size of the smallest table whose index is computed from the input.
std::optional<int64_t> smallestTable(const Manifest& manifest, const std::string& input);
std::string describeFault(const IndexCheck& check, int64_t index);

}  // namespace partita::runtime
