#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/layout/shape.h"

namespace partita::onnx_import {

// Protobuf parses a message whole, and none above 2 GB. This copies a ModelProto without touching
// its tensors' data: each `raw_data` says instead where in `file` that data lies. Returns nothing
// if the bytes are no message.
std::optional<std::string> withoutTensorData(std::string_view file);

// Reads such a `raw_data`.
Range rangeInFile(std::string_view placeholder);

}  // namespace partita::onnx_import
