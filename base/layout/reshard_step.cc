#include "base/layout/reshard_step.h"

#include <algorithm>

namespace partita {
namespace {

bool startsWith(const Axes& axes, const Axes& prefix) {
  return axes.size() >= prefix.size() && std::equal(prefix.begin(), prefix.end(), axes.begin());
}

Axes without(Axes axes, const Axes& dropped) {
  std::erase_if(axes, [&](int axis) { return std::ranges::count(dropped, axis) > 0; });
  return axes;
}

void append(Axes& axes, const Axes& more) { axes.insert(axes.end(), more.begin(), more.end()); }

std::optional<ReshardStep> describePermute(const Mesh& mesh, const Layout& from, const Layout& to) {
  ReshardStep step{ReshardKind::Permute};
  for (size_t dim = 0; dim < from.dims.size(); ++dim) {
    if (mesh.size(from.dims[dim]) != mesh.size(to.dims[dim])) return std::nullopt;
    if (from.dims[dim] == to.dims[dim]) continue;
    append(step.group, from.dims[dim]);
    append(step.targetGroup, to.dims[dim]);
  }
  if (step.group.empty() || from.partial != to.partial) return std::nullopt;
  // Axes that only one side uses hold copies on the other, and pair those copies off.
  const Axes onlySource = without(step.group, step.targetGroup);
  append(step.group, without(step.targetGroup, step.group));
  append(step.targetGroup, onlySource);
  return step;
}

}  // namespace

const char* nameOf(ReshardKind kind) {
  constexpr const char* kNames[] = {"slice",      "all-reduce", "all-gather", "reduce-scatter",
                                    "all-to-all", "permute",    "send"};
  return kNames[static_cast<int>(kind)];
}

std::optional<ReshardStep> describeStep(ReshardKind kind, const Mesh& mesh, const Layout& from,
                                        const Layout& to) {
  if (from.dims.size() != to.dims.size() || !without(to.partial, from.partial).empty() ||
      (!to.partial.empty() && to.reduction != from.reduction)) {
    return std::nullopt;
  }
  if (kind == ReshardKind::Permute) return describePermute(mesh, from, to);

  ReshardStep step{kind};
  Axes gained;
  Axes lost;
  int gainers = 0;
  int losers = 0;
  for (int dim = 0; dim < static_cast<int>(from.dims.size()); ++dim) {
    if (from.dims[dim] == to.dims[dim]) continue;
    if (startsWith(to.dims[dim], from.dims[dim])) {
      append(gained, without(to.dims[dim], from.dims[dim]));
      step.toDim = dim;
      ++gainers;
    } else if (startsWith(from.dims[dim], to.dims[dim])) {
      append(lost, without(from.dims[dim], to.dims[dim]));
      step.fromDim = dim;
      ++losers;
    } else {
      return std::nullopt;
    }
  }
  const Axes reduced = without(from.partial, to.partial);
  step.group = gainers > 0 ? gained : losers > 0 ? lost : reduced;
  const auto holds = [&] {
    switch (kind) {
      case ReshardKind::Slice:
        return gainers > 0 && losers == 0 && reduced.empty();
      case ReshardKind::AllReduce:
        return gainers == 0 && losers == 0 && !reduced.empty();
      case ReshardKind::AllGather:
        return gainers == 0 && losers == 1 && reduced.empty();
      case ReshardKind::ReduceScatter:
        return gainers == 1 && losers == 0 && std::ranges::is_permutation(gained, reduced);
      case ReshardKind::AllToAll:
        return gainers == 1 && losers == 1 && gained == lost && reduced.empty();
      default:
        return false;
    }
  };
  return holds() ? std::optional(step) : std::nullopt;
}

}  // namespace partita
