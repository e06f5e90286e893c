#include "tools/partita/calibrate/fit.h"

#include <cmath>
#include <functional>

#include "strategy/cost/cost_model.h"

namespace partita::calibrate {
namespace {

using calibration::Timing;
using enum ReshardKind;

// The figures depend on each other a little, so each is settled this many times.
constexpr int kSweeps = 4;

// Sets `figure` to where `predict`, which is monotonic in it, is nearest to the measured time. The
// two bounds are its values for the shortest time and for the longest.
void settle(double& figure, double fast, double slow, const Timing& measured,
            const std::function<double()>& predict) {
  constexpr int kHalvings = 48;
  for (int step = 0; step < kHalvings; ++step) {
    figure = std::sqrt(fast * slow);
    (predict() < measured.seconds ? fast : slow) = figure;
  }
}

// The bounds keep a disturbed timing from giving a figure that means nothing.
void settleRate(double& rate, double work, const Timing& measured,
                const std::function<double()>& predict) {
  constexpr double kMostAbovePlainRate = 4;
  const double plain = work / measured.seconds;
  settle(rate, kMostAbovePlainRate * plain, plain / kMostAbovePlainRate, measured, predict);
}

// Kernels are timed for a moment each, so they do not show what slows a job on many GPUs.
void fitDevice(Cluster& cluster, const calibration::Measurements& measured) {
  const auto model = [&] { return CostModel(cluster, Mesh()); };
  const auto productSeconds = [&](int64_t side, bool isHalf) {
    const auto bytes = static_cast<double>(side * side * (isHalf ? 2 : 4));
    return model().productSeconds({1, side, side, side, isHalf, 2 * bytes, bytes});
  };
  // A CPU's generated kernels cost next to nothing to call, so its library sets the figure.
  if (cluster.isGpu()) {
    cluster.launchSeconds = measured.smallCopy.seconds;
  } else {
    settle(cluster.launchSeconds, 1e-9, 1e-3, measured.smallProduct,
           [&] { return productSeconds(measured.smallProduct.size, false); });
  }
  const double traffic = 2 * static_cast<double>(measured.largeCopy.size);
  settleRate(cluster.memoryBytesPerSecond, traffic, measured.largeCopy,
             [&] { return model().kernelSeconds({.launches = 1, .bytes = traffic}); });
  for (const bool isHalf : {false, true}) {
    const Timing& timing = isHalf ? measured.halfProduct : measured.f32Product;
    settleRate(isHalf ? cluster.halfFlopsPerSecond : cluster.f32FlopsPerSecond,
               2 * std::pow(timing.size, 3), timing,
               [&] { return productSeconds(timing.size, isHalf); });
  }
  cluster.attentionFlopsPerSecond = 0;
  const int64_t length = measured.attention.size;
  if (length == 0) return;
  const int64_t heads = calibration::kAttentionHeads, width = calibration::kAttentionWidth;
  const auto elements = static_cast<double>(heads * length * width);
  const AttentionWork work{
      heads, length, length,          width,
      width, 0.5,    cluster.isGpu(), 4 * elements * (cluster.isGpu() ? 2 : 4)};
  settleRate(cluster.attentionFlopsPerSecond, 2 * elements * static_cast<double>(length),
             measured.attention, [&] { return model().attentionSeconds(work); });
}

// Level 0 is the mesh's last axis.
void fitLink(Cluster& cluster, const Mesh& mesh, size_t level,
             const calibration::LevelTimings& measured) {
  Link& link = cluster.links[level];
  const Axes group = {static_cast<int>(mesh.sizes.size() - 1 - level)};
  const auto seconds = [&](ReshardKind kind, const Timing& timing) {
    return
        [&, kind] { return CostModel(cluster, mesh).collectiveSeconds(kind, group, timing.size); };
  };
  const double share = 1 - 1 / static_cast<double>(measured.members);
  settleRate(link.bytesPerSecond, share * static_cast<double>(measured.largeGather.size),
             measured.largeGather, seconds(AllGather, measured.largeGather));
  settleRate(link.allReduceBytesPerSecond, 2 * share * static_cast<double>(measured.largeSum.size),
             measured.largeSum, seconds(AllReduce, measured.largeSum));
  // The model holds a few GPUs to the gather's rate, and then this one is not known.
  constexpr double kMisfit = 1.01;
  if (seconds(AllReduce, measured.largeSum)() > kMisfit * measured.largeSum.seconds)
    link.allReduceBytesPerSecond = 0;

  // An all-reduce has twice a gather's hops, and the same start.
  const double gather = measured.smallGather.seconds;
  link.latencySeconds = std::clamp(2 * gather - measured.smallSum.seconds, 0.0, gather);
  settle(link.hopSeconds, 1e-9, 0.1, measured.smallGather,
         seconds(AllGather, measured.smallGather));
}

}  // namespace

Cluster fitCluster(Cluster cluster, const calibration::Measurements& measured) {
  Mesh mesh;
  if (!measured.levels.empty()) cluster.links.clear();
  for (const calibration::LevelTimings& level : measured.levels) {
    const bool isOnHost = cluster.links.empty() && measured.ranksOnHost > 1;
    const bool isLast = &level == &measured.levels.back();
    cluster.links.push_back({isOnHost ? "host" : "network", isLast ? 0 : level.members});
    mesh.sizes.insert(mesh.sizes.begin(), level.members);
  }
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    fitDevice(cluster, measured);
    for (size_t level = 0; level < measured.levels.size(); ++level) {
      fitLink(cluster, mesh, level, measured.levels[level]);
    }
  }
  // A preset's data sheet is not this device's if the device beats it.
  if (cluster.peakF32FlopsPerSecond < cluster.f32FlopsPerSecond) cluster.peakF32FlopsPerSecond = 0;
  if (cluster.peakHalfFlopsPerSecond < cluster.halfFlopsPerSecond) {
    cluster.peakHalfFlopsPerSecond = 0;
  }
  return cluster;
}

}  // namespace partita::calibrate
