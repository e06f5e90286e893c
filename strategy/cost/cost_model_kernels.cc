// The half of CostModel that prices one device's kernels.

#include <algorithm>

#include "strategy/cost/cost_model.h"

namespace partita {
namespace {

// A CPU kernel that reads several arrays, or walks rows, reaches this share of a copy's bandwidth.
// A GPU's reaches all of it.
constexpr double kCpuBandwidthShare = 0.8;
// A library's smallest kernel takes as long as this many of the smallest kernels.
constexpr double kLibraryLaunches = 3;
// A GPU's multiprocessor works on this many rows and columns of a product, or queries, at once.
constexpr int64_t kTile = 128;
// The last wave of tiles is half empty on average.
constexpr double kIdleWaves = 0.5;
// Libraries cut that wave's sums into slices this deep, to spread them over the GPU.
constexpr int64_t kSliceDepth = 256;
// The share of a tile's traffic, at its start or its end, that no arithmetic hides.
constexpr double kExposedTraffic = 0.5;
// Tensor cores want rows of a multiple of 8 elements, and take this much longer over others.
constexpr int64_t kAlignment = 8;
constexpr double kEvenSlowdown = 2.8, kOddSlowdown = 6;

// The cluster's attention rate is that of heads this wide.
constexpr double kRatedWidth = 128;
// A score's softmax takes as long as this much more width would.
constexpr double kSoftmaxWidth = 40;
// And so does drawing whether to drop it: a hash has about three times the instructions.
constexpr double kDropoutWidth = 120;
// Assumed, of the runtime's own kernels for a GPU's tensor cores against the library's.
constexpr double kOwnAttentionSlowdown = 2;
// Five products in place of two, and the sums over tiles of queries.
constexpr double kAttentionGradientWork = 3;
// Three kernels, which write the gradients in f32 and then convert them.
constexpr double kAttentionGradientLaunches = 3;
constexpr double kAttentionGradientTraffic = 7;
// Of the product rate, where the cluster gives no attention rate for the type.
constexpr double kUnratedAttentionShare = 0.5;

double real(int64_t count) { return static_cast<double>(count); }

double productRateOf(const Cluster& cluster, bool isHalf) {
  return isHalf ? cluster.halfFlopsPerSecond : cluster.f32FlopsPerSecond;
}

double slowdownOf(const ProductWork& work) {
  if (!work.isHalf || work.alignment % kAlignment == 0) return 1;
  return work.alignment % 2 == 0 ? kEvenSlowdown : kOddSlowdown;
}

double attentionRateOf(const Cluster& cluster, bool isHalf) {
  // A CPU works in f32 whatever the type, and a GPU's f32 attention is no library's.
  const bool isRated = cluster.attentionFlopsPerSecond > 0 && (isHalf || !cluster.isGpu());
  return isRated ? cluster.attentionFlopsPerSecond
                 : kUnratedAttentionShare * productRateOf(cluster, isHalf);
}

double attentionArithmeticSeconds(const Cluster& cluster, const AttentionWork& work) {
  const double keys = real(work.keys);
  const double rows = real(std::min(work.queries, kTile));
  const double tiles = real(work.heads) * real(ceilDiv(work.queries, kTile));
  // Tiles on the diagonal are worked out whole.
  const double visibleKeys = std::min(keys, work.visibleShare * keys + rows / 2);
  const double width = real(work.keyWidth + work.valueWidth) / 2;
  // A tile's keys cannot be shared out, so one wave takes as long as its longest tile.
  const double wave = real(cluster.multiprocessors) * keys;
  const double scores = rows * std::max(tiles * visibleKeys + kIdleWaves * wave, wave);
  const double besideProducts = kSoftmaxWidth + (work.drops ? kDropoutWidth : 0);
  const double flopsPerScore =
      4 * kRatedWidth * (width + besideProducts) / (kRatedWidth + kSoftmaxWidth);
  const bool leavesLibrary = cluster.isGpu() && work.isHalf && (work.isPacked || work.drops);
  const double slowdown = leavesLibrary ? kOwnAttentionSlowdown : 1;
  return scores * std::max(slowdown * flopsPerScore / attentionRateOf(cluster, work.isHalf),
                           4 * width / cluster.peakFlopsPerSecond(work.isHalf));
}

}  // namespace

double CostModel::kernelSeconds(const KernelWork& work) const {
  // The product rate counts one instruction, a multiply-add, as two operations.
  return work.launches * cluster_.launchSeconds +
         std::max(2 * work.operations / cluster_.f32FlopsPerSecond,
                  work.bytes / cluster_.memoryBytesPerSecond);
}

double CostModel::generatedSeconds(KernelWork work) const {
  if (!cluster_.isGpu()) work.bytes /= kCpuBandwidthShare;
  return kernelSeconds(work);
}

double CostModel::copySeconds(int64_t bytes) const {
  return kernelSeconds({.launches = 1, .bytes = 2 * real(bytes)});
}

double CostModel::productSeconds(const ProductWork& work) const {
  const double rate = work.isFp8 ? cluster_.fp8Rate() : productRateOf(cluster_, work.isHalf);
  const double starting = kLibraryLaunches * cluster_.launchSeconds;
  const double reading = work.readBytes / cluster_.memoryBytesPerSecond;
  const double writing = work.writtenBytes / cluster_.memoryBytesPerSecond;
  if (!cluster_.isGpu()) {
    // BLAS takes one product a call, and packs its operands before it multiplies them.
    const double flops = 2 * real(work.m) * real(work.n) * real(work.k);
    return real(work.batch) * (starting + flops / rate) + reading + writing;
  }
  // Where the rows are ragged, each product's last tile is half empty on average.
  const double down =
      work.isRagged ? real(work.m) / real(kTile) + 0.5 : real(ceilDiv(work.m, kTile));
  const double tile =
      real((work.isRagged ? kTile : std::min(work.m, kTile)) * std::min(work.n, kTile));
  const double tiles = real(work.batch) * down * real(ceilDiv(work.n, kTile));
  const double idleDepth =
      kIdleWaves * real(cluster_.multiprocessors) * real(std::min(work.k, kSliceDepth));
  const double computing = 2 * tile * (tiles * real(work.k) + idleDepth) * slowdownOf(work) / rate;
  // What it adds to its result is read after a tile's last term, with nothing to hide behind.
  const double operands = real(work.batch) * real(work.k) * real(work.m + work.n) *
                          real(byteWidth(work.isFp8    ? DType::F8E4M3
                                         : work.isHalf ? DType::F16
                                                       : DType::F32));
  const double adding = std::max(work.readBytes - operands, 0.0) / cluster_.memoryBytesPerSecond;
  return starting + std::max(computing + kExposedTraffic * writing + adding, reading + writing);
}

double CostModel::attentionSeconds(const AttentionWork& work) const {
  const double moving = work.bytes / cluster_.memoryBytesPerSecond;
  return kLibraryLaunches * cluster_.launchSeconds +
         std::max(attentionArithmeticSeconds(cluster_, work) + kExposedTraffic * moving, moving);
}

double CostModel::attentionGradientSeconds(const AttentionWork& work) const {
  return kAttentionGradientLaunches * kLibraryLaunches * cluster_.launchSeconds +
         kAttentionGradientWork * attentionArithmeticSeconds(cluster_, work) +
         kExposedTraffic * kAttentionGradientTraffic * work.bytes / cluster_.memoryBytesPerSecond;
}

}  // namespace partita
