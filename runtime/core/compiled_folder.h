#pragma once

#include <cstdint>
#include <filesystem>

#include "base/program/manifest.h"
#include "runtime/core/step.h"

namespace partita::runtime {

// A compiled folder, and what its generated source defines.
struct CompiledFolder {
  std::filesystem::path path;
  void (*runStep)(Step&) = nullptr;
  uint32_t manifestChecksum = 0;

  // Refuses a program.json that is not the step's own.
  Manifest readManifest() const;
};

// How many elements a rank's slice of an output spans, with the gaps between its rows.
int64_t pitchedCount(const Shape& extents, int64_t rowPitch);

}  // namespace partita::runtime
