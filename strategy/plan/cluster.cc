#include "strategy/plan/cluster.h"

#include <algorithm>
#include <cmath>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;
constexpr int64_t kCublasWorkspace = int64_t{32} << 20;

bool isRate(double value) { return std::isfinite(value) && value >= 1; }
bool isDelay(double value) { return value >= 0 && value <= 1; }
bool isRateOrUnknown(double value) { return value == 0 || isRate(value); }

// docs/clusters.md says where each figure comes from.
Cluster h100() {
  return {
      .name = "h100",
      .cudaArch = 90,
      .memoryBytes = 78 * kGiB,
      .f32FlopsPerSecond = 51e12,
      .halfFlopsPerSecond = 710e12,
      .memoryBytesPerSecond = 3.0e12,
      .launchSeconds = 1.2e-6,
      .links = {{"nvlink", 8, 4.4e-6, 0.85e-6, 335e9, 445e9}, {"infiniband", 0, 11e-6, 5e-6, 46e9}},
      .workspaceBytes = kCublasWorkspace,
      .multiprocessors = 132,
      .attentionFlopsPerSecond = 700e12,
      .peakF32FlopsPerSecond = 67e12,
      .peakHalfFlopsPerSecond = 989e12};
}

Cluster h200() {
  Cluster cluster = h100();
  cluster.name = "h200";
  cluster.memoryBytes = 138 * kGiB;
  cluster.memoryBytesPerSecond = 4.25e12;
  cluster.launchSeconds = 1e-6;
  return cluster;
}

Cluster a100() {
  return {.name = "a100",
          .cudaArch = 80,
          .memoryBytes = 78 * kGiB,
          .f32FlopsPerSecond = 18e12,
          .halfFlopsPerSecond = 217e12,
          .memoryBytesPerSecond = 1.75e12,
          .launchSeconds = 2e-6,
          .links = {{"nvlink", 8, 8e-6, 1e-6, 205e9, 225e9}, {"infiniband", 0, 11e-6, 5e-6, 20e9}},
          .workspaceBytes = kCublasWorkspace,
          .multiprocessors = 108,
          .attentionFlopsPerSecond = 220e12,
          .peakF32FlopsPerSecond = 19.5e12,
          .peakHalfFlopsPerSecond = 312e12};
}

struct DataSheet {
  const char* name;
  int cudaArch;
  int64_t usableGibibytes, multiprocessors;
  double f32FlopsPerSecond, halfFlopsPerSecond, memoryBytesPerSecond;
  double fastestHalfFlopsPerSecond = 0;  // Of any product that was measured on it, if one was.
};

// For a card that has no kernel tables: the shares that an H100 sustains of its fastest product,
// and of its data sheet.
Cluster estimated(const DataSheet& sheet, std::vector<Link> links) {
  const auto share = [](double peak, double part, double unit) {
    return std::round(peak * part / unit) * unit;
  };
  const double fastest = sheet.fastestHalfFlopsPerSecond > 0 ? sheet.fastestHalfFlopsPerSecond
                                                             : 0.8 * sheet.halfFlopsPerSecond;
  return {.name = sheet.name,
          .cudaArch = sheet.cudaArch,
          .memoryBytes = sheet.usableGibibytes * kGiB,
          .f32FlopsPerSecond = share(sheet.f32FlopsPerSecond, 0.76, 1e12),
          .halfFlopsPerSecond = share(fastest, 0.89, 1e12),
          .memoryBytesPerSecond = share(sheet.memoryBytesPerSecond, 0.9, 1e10),
          .launchSeconds = 2e-6,
          .links = std::move(links),
          .workspaceBytes = kCublasWorkspace,
          .multiprocessors = sheet.multiprocessors,
          .attentionFlopsPerSecond = share(fastest, 0.88, 1e12),
          .peakF32FlopsPerSecond = sheet.f32FlopsPerSecond,
          .peakHalfFlopsPerSecond = sheet.halfFlopsPerSecond};
}

// Its NVLink is twice as fast as an H100's.
Cluster blackwell(const DataSheet& sheet, int64_t devicesOnNvlink) {
  std::vector<Link> links = h100().links;
  links[0].devices = devicesOnNvlink;
  links[0].bytesPerSecond *= 2;
  links[0].allReduceBytesPerSecond *= 2;
  return estimated(sheet, std::move(links));
}

Cluster onPcie(const DataSheet& sheet) {
  return estimated(sheet, {{"pcie", 8, 10e-6, 2e-6, 20e9}, {"network", 0, 20e-6, 5e-6, 3e9}});
}

Cluster cpu() {
  return {.name = "cpu",
          .memoryBytes = 64 * kGiB,
          .f32FlopsPerSecond = 87e9,
          .halfFlopsPerSecond = 80e9,
          .memoryBytesPerSecond = 13e9,
          .launchSeconds = 0.05e-6,
          .links = {{"shared memory", 0, 1e-6, 1e-6, 2.5e9, 2.1e9}},
          .attentionFlopsPerSecond = 60e9};
}

}  // namespace

double Cluster::peakFlopsPerSecond(bool isHalf) const {
  return isHalf ? std::max(peakHalfFlopsPerSecond, halfFlopsPerSecond)
                : std::max(peakF32FlopsPerSecond, f32FlopsPerSecond);
}

double Cluster::fp8Rate() const {
  // The fastest product that was measured in FP8, over the fastest in bf16: on an H100, and on a
  // B200. Cards without such figures are taken to be as the H100.
  constexpr double kHopperGain = 1403.0 / 795, kBlackwellGain = 3432.0 / 1745;
  if (fp8FlopsPerSecond > 0) return fp8FlopsPerSecond;
  if (!isGpu()) return halfFlopsPerSecond;
  return halfFlopsPerSecond * (cudaArch / 10 == 10 ? kBlackwellGain : kHopperGain);
}

const std::vector<Cluster>& clusterPresets() {
  static const std::vector<Cluster> kPresets = {
      h100(), h200(), a100(), cpu(),
      // A GPU is taken for the first preset that its name holds.
      blackwell({"gb200", 100, 183, 152, 80e12, 2500e12, 8e12, 1822e12}, 72),
      blackwell({"b200", 100, 176, 148, 80e12, 2250e12, 7.7e12, 1745e12}, 8),
      onPcie({"l40s", 89, 42, 142, 92e12, 362e12, 864e9}),
      onPcie({"rtx3090", 86, 22, 82, 36e12, 71e12, 936e9}),
      onPcie({"rtx4090", 89, 22, 128, 83e12, 165e12, 1008e9}),
      onPcie({"rtx5090", 120, 30, 170, 105e12, 209e12, 1792e9})};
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
  if (!isRateOrUnknown(cluster.attentionFlopsPerSecond) ||
      !isRateOrUnknown(cluster.fp8FlopsPerSecond) ||
      !isRateOrUnknown(cluster.peakF32FlopsPerSecond) ||
      !isRateOrUnknown(cluster.peakHalfFlopsPerSecond)) {
    return "its attention rate, its FP8 rate or a peak rate is out of range";
  }
  if (cluster.devices < 0 || cluster.multiprocessors < 0) {
    return "its count of devices or of multiprocessors is negative";
  }
  if (cluster.links.empty() || cluster.links.back().devices != 0) {
    return "its last link must join all devices";
  }
  int64_t nearer = 1;
  for (const Link& link : cluster.links) {
    if (!isRate(link.bytesPerSecond) || !isRateOrUnknown(link.allReduceBytesPerSecond) ||
        !isDelay(link.latencySeconds) || !isDelay(link.hopSeconds)) {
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
