#pragma once

#include <filesystem>

#include "runtime/cli/flag_table.h"

namespace partita::runtime {

// Refuses a flag that would write over what the command reads, over its other outputs, over the
// compiled folder's own files or over a checkpoint's.
void checkWrittenPaths(Command command, const GivenFlags& flags,
                       const std::filesystem::path& compiledFolder);

}  // namespace partita::runtime
