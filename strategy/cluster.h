#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace partita {

// One level of the network.
struct Link {
  std::string name;
  int64_t devices = 0;        // How many consecutive ranks it joins; 0 for all of them.
  double latencySeconds = 0;  // Of starting a collective.
  double hopSeconds = 0;      // Of each doubling of its group.
  double bytesPerSecond = 0;  // That one device sends during a large collective.

  bool operator==(const Link&) const = default;
};

// What the devices are and how they are linked. Rates are those that large kernels reach.
struct Cluster {
  std::string name;
  int cudaArch = 0;         // 90 for sm_90; 0 for a CPU.
  int64_t memoryBytes = 0;  // What is left beside the driver and the collectives' buffers.
  double f32FlopsPerSecond = 0;
  double halfFlopsPerSecond = 0;
  double memoryBytesPerSecond = 0;
  double launchSeconds = 0;    // What the smallest kernel takes.
  std::vector<Link> links;     // Nearest first; the last joins all devices.
  int64_t workspaceBytes = 0;  // What the matrix library takes of the memory.

  bool isGpu() const { return cudaArch != 0; }
  bool operator==(const Cluster&) const = default;
};

// h100, h200, a100 and cpu.
const std::vector<Cluster>& clusterPresets();

// Refuses an unknown name, and lists the known ones.
Cluster clusterNamed(std::string_view name);

// What makes the cluster unusable, or nothing.
std::string findFault(const Cluster& cluster);

}  // namespace partita
