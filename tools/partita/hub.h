#pragma once

#include <string>

namespace partita::cli {

// MODEL as a path. Under the Python package's command, which names its interpreter in
// PARTITA_PYTHON, a hub name is downloaded.
std::string resolveModel(const std::string& model, bool needsWeights);

}  // namespace partita::cli
