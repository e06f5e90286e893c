#pragma once

// The file that describes a cluster; docs/clusters.md has its fields.

#include <filesystem>

#include "strategy/plan/cluster.h"

namespace partita {

// Refuses a malformed file, and names it and the field.
Cluster readClusterFile(const std::filesystem::path& path);

// Figures have four digits.
std::string toClusterFile(const Cluster& cluster);

}  // namespace partita
