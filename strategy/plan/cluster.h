#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace partita {

// The oldest CUDA architecture with products in FP8.
constexpr int kOldestFp8Arch = 89;

// One level of the network. Rates are those of one device while all devices communicate.
struct Link {
  std::string name;
  int64_t devices = 0;        // How many consecutive ranks it joins; 0 for all of them.
  double latencySeconds = 0;  // Of starting a collective.
  double hopSeconds = 0;      // Of each step from one device to the next.
  double bytesPerSecond = 0;  // That one device sends during a large all-gather.
  // The same for an all-reduce: more where switches add, less where cores do. 0 if it is the same.
  double allReduceBytesPerSecond = 0;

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

  // The rest are 0 where they are not known.
  int64_t devices = 0;                 // How many there are.
  int64_t multiprocessors = 0;         // Of a GPU: how many tiles it works on at once.
  double attentionFlopsPerSecond = 0;  // Forward; in half precision on a GPU, in f32 on a CPU.
  double peakF32FlopsPerSecond = 0;    // These two are the data sheet's.
  double peakHalfFlopsPerSecond = 0;
  double fp8FlopsPerSecond = 0;

  bool isGpu() const { return cudaArch != 0; }
  // What utilisation is a share of: the data sheet's rate, or else that of large products.
  double peakFlopsPerSecond(bool isHalf) const;
  // Where it is not known, it follows from the half-precision rate and the architecture.
  double fp8Rate() const;
  bool operator==(const Cluster&) const = default;
};

// h100, h200, a100 and cpu.
const std::vector<Cluster>& clusterPresets();

// Refuses an unknown name, and lists the known ones.
Cluster clusterNamed(std::string_view name);

// What makes the cluster unusable, or nothing.
std::string findFault(const Cluster& cluster);

}  // namespace partita
