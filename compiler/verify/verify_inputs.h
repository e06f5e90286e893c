#pragma once

// What `verify` runs on: one tensor for each input of a program, in its order and types.

#include "base/program/manifest.h"
#include "base/tensors/tensor_file.h"
#include "compiler/driver/notes.h"

namespace partita {

// Seeded. Indices stay below `indexLimit`; masks have padding, and some labels are ignored.
std::vector<HostTensor> drawInputs(const Manifest& manifest, int64_t indexLimit);

// A training step takes the file's first batch, as `train` would.
std::vector<HostTensor> readInputs(const Manifest& manifest, const std::filesystem::path& file,
                                   const Notes& note);

}  // namespace partita
