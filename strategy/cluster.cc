#include "strategy/cluster.h"

#include <cmath>

#include "base/error.h"
#include "base/files.h"

namespace partita {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;
constexpr int64_t kCublasWorkspace = int64_t{32} << 20;

bool isRate(double value) { return std::isfinite(value) && value >= 1; }
bool isDelay(double value) { return value >= 0 && value <= 1; }

}  // namespace

const std::vector<Cluster>& clusterPresets() {
  static const std::vector<Link> kHopperLinks = {{"nvlink", 8, 2.6e-6, 2.6e-6, 335e9},
                                                 {"infiniband", 0, 10e-6, 5e-6, 45e9}};
  static const std::vector<Link> kAmpereLinks = {{"nvlink", 8, 6e-6, 2.6e-6, 210e9},
                                                 {"infiniband", 0, 11e-6, 5e-6, 20e9}};
  static const std::vector<Link> kSharedMemory = {{"shared memory", 0, 2e-6, 2e-6, 3e9}};
  static const std::vector<Cluster> kPresets = {
      {"h100", 90, 78 * kGiB, 50e12, 730e12, 3.0e12, 1.3e-6, kHopperLinks, kCublasWorkspace},
      {"h200", 90, 138 * kGiB, 50e12, 730e12, 4.25e12, 1.1e-6, kHopperLinks, kCublasWorkspace},
      {"a100", 80, 78 * kGiB, 18e12, 260e12, 1.75e12, 2e-6, kAmpereLinks, kCublasWorkspace},
      {"cpu", 0, 64 * kGiB, 50e9, 40e9, 10e9, 0.2e-6, kSharedMemory}};
  return kPresets;
}

Cluster clusterNamed(std::string_view name) {
  std::string known;
  for (const Cluster& cluster : clusterPresets()) {
    if (cluster.name == name) return cluster;
    known += (known.empty() ? "" : ", ") + cluster.name;
  }
  refuse("--cluster ", printable(name), ": there is no such cluster; use one of ", known);
}

std::string findFault(const Cluster& cluster) {
  if (cluster.cudaArch < 0) return concat("its CUDA architecture is ", cluster.cudaArch);
  if (cluster.memoryBytes < 1) return concat("its memory is ", cluster.memoryBytes, " bytes");
  if (cluster.workspaceBytes < 0 || cluster.workspaceBytes > 1024 * kGiB) {
    return concat("its workspace is ", cluster.workspaceBytes, " bytes");
  }
  if (!isRate(cluster.f32FlopsPerSecond) || !isRate(cluster.halfFlopsPerSecond) ||
      !isRate(cluster.memoryBytesPerSecond) || !isDelay(cluster.launchSeconds)) {
    return "a rate or the launch time of its devices is out of range";
  }
  if (cluster.links.empty() || cluster.links.back().devices != 0) {
    return "its last link must join all devices";
  }
  int64_t nearer = 1;
  for (const Link& link : cluster.links) {
    if (!isRate(link.bytesPerSecond) || !isDelay(link.latencySeconds) ||
        !isDelay(link.hopSeconds)) {
      return concat("the rate or a latency of its link ", printable(link.name), " is out of range");
    }
    if (&link == &cluster.links.back()) break;
    if (link.devices <= nearer || link.devices % nearer != 0) {
      return concat("its link ", printable(link.name), " joins ", link.devices,
                    " devices, which is no larger multiple of ", nearer);
    }
    nearer = link.devices;
  }
  return "";
}

}  // namespace partita
