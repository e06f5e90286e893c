#include "strategy/cost/cost_model.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/program/buckets.h"
#include "base/support/error.h"
#include "strategy/plan/reshard_planner.h"

namespace partita {
namespace {

// NCCL sends short messages at half the link's rate, until a faster protocol's start pays off.
constexpr double kLongProtocolSeconds = 20e-6;
// A node's switches take over the adding only for a group of more devices than this.
constexpr double kMostRingMembers = 4;
constexpr double kBucketBytes = kLargestBucketBytes;
// NCCL takes a multiprocessor away from the kernels for each channel, and opens as many channels as
// fill the nearest link. Its maintainers give these figures (NVIDIA/nccl, issues 689 and 1429).
constexpr double kChannelBytesPerSecond = 12e9, kMostChannels = 32;
// For a cluster that does not say: an A100's.
constexpr int64_t kUsualMultiprocessors = 108;

double shareHeldByTransfers(const Cluster& cluster) {
  const double channels = std::min(
      std::ceil(cluster.links.front().bytesPerSecond / kChannelBytesPerSecond), kMostChannels);
  const int64_t all = cluster.multiprocessors > 0 ? cluster.multiprocessors : kUsualMultiprocessors;
  return std::min(channels / static_cast<double>(all), 1.0);
}

// The part of a group that one level of links joins.
struct Level {
  const Link* link = nullptr;
  double parts = 1;   // How many nearer parts it joins,
  double nearer = 1;  // each of this many ranks.
  bool isInGpuNode = false;
};

double shareOfBucket(int64_t bytes, double bucketedShare) {
  if (bucketedShare == 0) return 1;
  const auto total = static_cast<int64_t>(static_cast<double>(bytes) / bucketedShare);
  if (isBucketFull(bytes, total)) return 1;
  return static_cast<double>(bytes) / static_cast<double>(bucketBytesFor(total));
}

double doublingsOf(double count) { return std::bit_width(static_cast<uint64_t>(count) - 1); }

// Every device sends at once, and near ranks share the work of reaching far ones.
double movingSeconds(ReshardKind kind, const Level& level, double members, double bytes) {
  const Link& link = *level.link;
  if (kind == ReshardKind::Permute) return bytes / link.bytesPerSecond;
  const double leaving = bytes * (level.parts - 1) / level.parts;
  if (kind == ReshardKind::AllToAll) return leaving / link.bytesPerSecond;
  // Each link of a ring carries every piece but one.
  const double circling = bytes * (members - 1) / members;
  const double gathering = circling / level.nearer / link.bytesPerSecond;
  if (kind == ReshardKind::AllGather) return gathering;
  double sumRate =
      link.allReduceBytesPerSecond > 0 ? link.allReduceBytesPerSecond : link.bytesPerSecond;
  if (level.isInGpuNode && level.parts <= kMostRingMembers)
    sumRate = std::min(sumRate, link.bytesPerSecond);
  // The farthest level carries only the nearer parts' sums.
  const bool isFarthest = level.parts * level.nearer == members;
  const double summing = 2 * (isFarthest ? leaving : circling) / level.nearer / sumRate;
  // What makes an all-reduce slower than two gathers is the adding, which a reduce-scatter does
  // too.
  return kind == ReshardKind::AllReduce ? summing : std::max(gathering, summing - gathering);
}

// Rings go from rank to rank. Beyond the nearest level, an all-reduce has a tree, and so has a
// gather with one rank in each node.
double hopSeconds(ReshardKind kind, const Level& level, bool isNearest, double members) {
  const double ringHops = (level.parts - 1) * members / (level.parts * level.nearer);
  const double treeHops = isNearest ? level.parts - 1 : doublingsOf(level.parts);
  switch (kind) {
    case ReshardKind::Permute:
      return level.link->hopSeconds;
    case ReshardKind::AllToAll:
      return (level.parts - 1) * level.nearer * level.link->hopSeconds;
    case ReshardKind::AllReduce:
      return 2 * treeHops * level.link->hopSeconds;
    default:
      return (members == level.parts ? treeHops : ringHops) * level.link->hopSeconds;
  }
}

}  // namespace

std::vector<RouteStep> routeOf(const Mesh& mesh, const Layout& from, const Layout& to) {
  std::vector<RouteStep> route;
  for (ReshardMove& move : planReshard(mesh, from, to)) {
    Layout before = route.empty() ? from : route.back().to;
    std::optional<ReshardStep> step = describeStep(move.kind, mesh, before, move.result);
    if (!step) fail("the reshard planner made an impossible ", nameOf(move.kind));
    route.push_back({std::move(*step), std::move(before), std::move(move.result)});
  }
  return route;
}

CostModel::CostModel(Cluster cluster, Mesh mesh, int64_t stages)
    : cluster_(std::move(cluster)),
      mesh_(std::move(mesh)),
      stages_(stages),
      linkOfAxis_(mesh_.sizes.size()) {
  int64_t span = 1;
  for (size_t axis = mesh_.sizes.size(); axis-- > 0;) {
    span *= mesh_.sizes[axis];
    const auto link = std::ranges::find_if(cluster_.links, [&](const Link& candidate) {
      return candidate.devices % span == 0 || devices() <= candidate.devices;
    });
    linkOfAxis_[axis] = link - cluster_.links.begin();
  }
}

double CostModel::rampSeconds(double movingSeconds) const {
  return cluster_.isGpu() ? std::min(movingSeconds, kLongProtocolSeconds) : 0;
}

double CostModel::collectiveSeconds(ReshardKind kind, const Axes& group, int64_t bytes,
                                    double bucketedShare) const {
  const auto members = static_cast<double>(mesh_.size(group));
  double starting = 0, hopping = 0, moving = 0, nearer = 1;
  for (size_t at = 0; at < cluster_.links.size(); ++at) {
    Level level{&cluster_.links[at], 1, nearer, at == 0 && cluster_.isGpu()};
    for (int axis : group) level.parts *= linkOfAxis_[axis] == at ? mesh_.sizes[axis] : 1;
    if (level.parts == 1) continue;
    starting = level.link->latencySeconds;
    hopping += hopSeconds(kind, level, at == 0, members);
    // The levels work at once, so the slowest decides.
    moving = std::max(moving, movingSeconds(kind, level, members, static_cast<double>(bytes)));
    nearer *= level.parts;
  }
  const double passes = kind == ReshardKind::AllReduce ? 2 : 1;
  const double share = shareOfBucket(bytes, bucketedShare);
  const double ramp = passes * rampSeconds(moving / passes / std::max(share, 1 / kBucketBytes));
  return moving + share * (starting + hopping + ramp);
}

double CostModel::sendSeconds(const Link& link, int64_t bytes) const {
  const double moving = static_cast<double>(bytes) / link.bytesPerSecond;
  return link.latencySeconds + link.hopSeconds + moving + rampSeconds(moving);
}

double CostModel::sendSeconds(int64_t fromStage, int64_t toStage, int64_t bytes) const {
  if (fromStage == toStage) return 0;
  const int64_t first = std::min(fromStage, toStage) * mesh_.deviceCount();
  const int64_t last = (std::max(fromStage, toStage) + 1) * mesh_.deviceCount() - 1;
  const auto joinsBoth = [&](const Link& link) {
    return link.devices == 0 || first / link.devices == last / link.devices;
  };
  return sendSeconds(*std::ranges::find_if(cluster_.links, joinsBoth), bytes);
}

// Some neighbours are as far apart as the first stage and the last.
double CostModel::slowestSendSeconds(int64_t bytes) const {
  return sendSeconds(0, stages_ - 1, bytes);
}

double CostModel::stageSumSeconds(int64_t stages, int64_t bytes) const {
  return static_cast<double>(sendsInStageSum(stages)) * slowestSendSeconds(bytes);
}

double CostModel::exposedSeconds(double communicationSeconds, double windowSeconds) const {
  // A CPU's cores do the sending themselves.
  if (!cluster_.isGpu()) return communicationSeconds;
  return std::max(communicationSeconds - windowSeconds,
                  shareHeldByTransfers(cluster_) * communicationSeconds);
}

int64_t CostModel::localElements(const Layout& layout, const Shape& shape) const {
  int64_t count = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    count *=
        layout.dims[dim].empty() ? shape[dim] : ceilDiv(shape[dim], mesh_.size(layout.dims[dim]));
  }
  return count;
}

// Whether the fine slices lie end to end, all of one size, in the coarse one.
bool CostModel::isContiguous(const Layout& coarse, const Layout& fine, const Shape& shape,
                             int dim) const {
  for (int outer = 0; outer < dim; ++outer) {
    if (shape[outer] > mesh_.size(coarse.dims[outer])) return false;
  }
  return shape[dim] % mesh_.size(fine.dims[dim]) == 0;
}

StepCost CostModel::stepCost(const RouteStep& route, const Shape& shape, double elementBytes,
                             double bucketedShare) const {
  const auto& [step, from, to] = route;
  StepCost cost{.fromBytes = bytesFor(localElements(from, shape), elementBytes),
                .toBytes = bytesFor(localElements(to, shape), elementBytes)};
  const auto copy = [&](int64_t bytes) { cost.seconds += copySeconds(bytes); };
  if (step.kind == ReshardKind::Slice) {
    copy(cost.toBytes);
    return cost;
  }
  cost.seconds = collectiveSeconds(step.kind, step.group, std::max(cost.fromBytes, cost.toBytes),
                                   bucketedShare);
  if (step.toDim >= 0 && !isContiguous(from, to, shape, step.toDim)) {
    copy(cost.fromBytes);
    cost.stagingBytes += cost.fromBytes;
  }
  if (step.fromDim >= 0 && !isContiguous(to, from, shape, step.fromDim)) {
    copy(cost.toBytes);
    cost.stagingBytes += cost.toBytes;
  }
  return cost;
}

}  // namespace partita
