#pragma once

// How a weight lies in a model's files: as floats, or as narrow codes with their scales.

#include "base/program/manifest.h"
#include "compiler/import/hugging_face/checkpoint.h"

namespace partita::hugging_face {

// After the name of a weight in FP8 blocks, it names the scales.
constexpr const char* kFp8ScalesEnding = "_scale_inv";

struct StoredWeight {
  const Checkpoint::Entry *values = nullptr, *scales = nullptr;
  DType type = DType::F32;  // As users see it.
  FilePlace place;
  std::optional<NarrowWeight> narrow;
};

// Nothing if the files lack it. It refuses tensors that do not make the shape, which `config` is
// said to call for.
std::optional<StoredWeight> findStored(const Checkpoint& checkpoint, const std::string& name,
                                       const Shape& shape, const std::string& config);

// For a message.
std::string describe(const Checkpoint::Entry& entry);

}  // namespace partita::hugging_face
