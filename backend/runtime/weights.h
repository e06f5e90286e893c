#pragma once

#include <cstddef>
#include <filesystem>

#include "backend/runtime/device.h"
#include "base/manifest.h"

namespace partita::runtime {

// Reads or draws this rank's slices, through small buffers.
void loadWeights(const Manifest& manifest, const std::filesystem::path& folder, int rank,
                 Device& device, std::byte* arena);

}  // namespace partita::runtime
