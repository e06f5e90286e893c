#include "strategy/cost_model.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "strategy/reshard_planner.h"

namespace partita {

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

CostModel::CostModel(Cluster cluster, Mesh mesh)
    : cluster_(std::move(cluster)), mesh_(std::move(mesh)), linkOfAxis_(mesh_.sizes.size()) {
  int64_t span = 1;
  for (size_t axis = mesh_.sizes.size(); axis-- > 0;) {
    span *= mesh_.sizes[axis];
    const auto link = std::ranges::find_if(cluster_.links, [&](const Link& candidate) {
      return candidate.devices % span == 0 || mesh_.deviceCount() <= candidate.devices;
    });
    linkOfAxis_[axis] = link - cluster_.links.begin();
  }
}

double CostModel::kernelSeconds(const KernelWork& work) const {
  const double rate = work.isHalf ? cluster_.halfFlopsPerSecond : cluster_.f32FlopsPerSecond;
  const double computing =
      work.productFlops / (rate * work.efficiency) + work.scalarFlops / cluster_.f32FlopsPerSecond;
  return work.launches * cluster_.launchSeconds +
         std::max(computing, work.bytes / cluster_.memoryBytesPerSecond);
}

double CostModel::collectiveSeconds(ReshardKind kind, const Axes& group, int64_t bytes) const {
  // The levels work at once, so the slowest decides.
  double moving = 0;
  double nearer = 1;
  const Link* farthest = &cluster_.links.front();
  for (size_t level = 0; level < cluster_.links.size(); ++level) {
    double parts = 1;
    for (int axis : group) parts *= linkOfAxis_[axis] == level ? mesh_.sizes[axis] : 1;
    if (parts == 1) continue;
    farthest = &cluster_.links[level];
    double share = kind == ReshardKind::Permute ? 1 : (parts - 1) / parts;
    // In a gather or a reduction, near ranks share the work of reaching far ones.
    if (kind != ReshardKind::Permute && kind != ReshardKind::AllToAll) share /= nearer;
    moving = std::max(moving, static_cast<double>(bytes) * share / farthest->bytesPerSecond);
    nearer *= parts;
  }
  const auto hops = std::bit_width(
      kind == ReshardKind::Permute ? 1 : static_cast<uint64_t>(mesh_.size(group) - 1));
  const double passes = kind == ReshardKind::AllReduce ? 2 : 1;
  return farthest->latencySeconds + passes * (hops * farthest->hopSeconds + moving);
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

StepCost CostModel::stepCost(const RouteStep& route, const Shape& shape,
                             int64_t elementBytes) const {
  const auto& [step, from, to] = route;
  StepCost cost{.fromBytes = localElements(from, shape) * elementBytes,
                .toBytes = localElements(to, shape) * elementBytes};
  const auto copy = [&](int64_t bytes) {
    cost.seconds += kernelSeconds({.launches = 1, .bytes = 2 * static_cast<double>(bytes)});
  };
  if (step.kind == ReshardKind::Slice) {
    copy(cost.toBytes);
    return cost;
  }
  cost.seconds = collectiveSeconds(step.kind, step.group, std::max(cost.fromBytes, cost.toBytes));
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
