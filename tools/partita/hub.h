#pragma once

#include <string>

namespace partita::cli {

enum class HubFiles { Configs, Weights, Adapter };

// A model or an adapter as a path. Under the Python package's command, which names its interpreter
// in PARTITA_PYTHON, a hub name is downloaded.
std::string resolveHubName(const std::string& name, HubFiles files);

}  // namespace partita::cli
