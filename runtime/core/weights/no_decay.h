#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "base/program/manifest.h"

namespace partita::runtime {

// The trained parameters that the globs of --no-decay match. Refuses a glob that matches no
// parameter, and globs that take only some members of a stacked one.
std::set<std::string> exemptFromDecay(const Manifest& manifest,
                                      const std::filesystem::path& compiledFolder,
                                      const std::vector<std::string>& globs);

}  // namespace partita::runtime
