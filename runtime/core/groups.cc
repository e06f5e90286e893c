#include "runtime/core/groups.h"

#include <algorithm>
#include <set>

namespace partita::runtime {
namespace {

std::set<Group> groupsOf(const Manifest& stage) {
  std::set<Group> groups(stage.groups.begin(), stage.groups.end());
  groups.insert(stage.stageGroups.begin(), stage.stageGroups.end());
  return groups;
}

}  // namespace

int64_t sizeOf(const Mesh& mesh, const Group& group) {
  const auto* axes = std::get_if<Axes>(&group);
  return axes ? mesh.size(*axes) : std::ssize(std::get<StageGroup>(group));
}

std::vector<Membership> membershipsOf(const Manifest& manifest, int rank) {
  std::set<Group> all;
  for (int64_t stage = 0; stage < manifest.stageCount(); ++stage) {
    all.merge(groupsOf(manifest.ofStage(stage)));
  }
  const std::set<Group> own = groupsOf(manifest.ofRank(rank));
  const Mesh& mesh = manifest.mesh;
  const int64_t stage = manifest.stageOf(rank), place = manifest.rankInStage(rank);
  std::vector<Membership> memberships;
  for (const Group& group : all) {
    const int64_t size = sizeOf(mesh, group);
    if (size == 1) continue;
    int64_t firstRank = 0, member = 0;
    if (const auto* axes = std::get_if<Axes>(&group)) {
      firstRank = manifest.rankOf(stage, mesh.peer(place, *axes, 0));
      member = mesh.index(place, *axes);
    } else {
      const auto& stages = std::get<StageGroup>(group);
      firstRank = manifest.rankOf(stages.front(), place);
      member = std::ranges::find(stages, stage) - stages.begin();
    }
    const auto isSorted = [](const auto& list) { return std::ranges::is_sorted(list); };
    memberships.push_back({group, own.contains(group), static_cast<int>(firstRank),
                           static_cast<int>(member), static_cast<int>(size),
                           size == manifest.rankCount() && std::visit(isSorted, group)});
  }
  return memberships;
}

}  // namespace partita::runtime
