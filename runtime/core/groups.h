#pragma once

#include <variant>
#include <vector>

#include "base/program/manifest.h"
#include "base/support/error.h"

namespace partita::runtime {

// The ranks of a stage that differ only along some mesh axes, or those that have the same place in
// some stages.
using Group = std::variant<Axes, StageGroup>;

int64_t sizeOf(const Mesh& mesh, const Group& group);

// A rank's part in making a group's communicators, which takes all ranks of the job.
struct Membership {
  Group group;
  bool isMember = false;  // Stages need not use the same groups.
  int firstRank = 0, member = 0, size = 0;
  bool isWholeJobInOrder = false;
};

// For every group of several ranks that any stage uses, in the same order on all ranks.
std::vector<Membership> membershipsOf(const Manifest& manifest, int rank);

// A transport's communicator for a group.
template <class Map>
auto communicatorOf(const Map& communicators, const Group& group) {
  const auto found = communicators.find(group);
  if (found == communicators.end()) {
    const auto listed = [](const auto& list) { return toString(Shape(list.begin(), list.end())); };
    fail("a collective uses the ", std::holds_alternative<Axes>(group) ? "mesh axes " : "stages ",
         std::visit(listed, group), ", which program.json does not list as a group");
  }
  return found->second;
}

}  // namespace partita::runtime
