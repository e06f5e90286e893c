#pragma once

#include <filesystem>

#include "runtime/cli/options.h"

namespace partita::runtime {

// Refuses a flag that would write over what the command reads, over its other outputs, over the
// compiled folder's own files or over a checkpoint's.
void checkWrittenPaths(const Flags& flags, const std::filesystem::path& compiledFolder);

}  // namespace partita::runtime
