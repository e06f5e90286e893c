#pragma once

// What a config's `quantization_config` says of the weights in the model's files.

#include "base/layout/narrow.h"
#include "compiler/import/hugging_face/config.h"

namespace partita::hugging_face {

struct Quantization {
  NarrowFormat format = NarrowFormat::None;  // Of the tensors that have scales.
  int64_t blockRows = 1, blockColumns = 1;
  // If not empty, the weights cannot be loaded, and this names the method or the setting.
  std::string unsupported;
};

Quantization quantizationOf(const Config& config);

}  // namespace partita::hugging_face
