#pragma once

#include "strategy/solver/problem.h"

namespace partita::solver {

// What becomes of a node in a part of its problem. Several nodes may follow one.
struct Image {
  int node = -1;    // Of the part, or none if it is held still.
  Choices choices;  // Its own, for each choice of that node.
};

// A problem with fewer nodes or choices. Its points cost what their lifted ones do.
struct Part {
  Problem problem;
  std::vector<Image> images;
  std::vector<int> moments;  // For each of the whole's, the one that stands for it, or -1.

  Choices lifted(const Choices& choices) const;
  // The choices must lie in the part.
  Choices lowered(const Choices& choices) const;
  // A part of this part, as a part of the whole.
  Part narrowedTo(Part inner) const;
};

// Terms over the same nodes are added up. Moments that cannot be the peak are left out, and so are
// those that cannot exceed `memoryLimit`: a peak above it stays the same.
Part partOf(const Problem& whole, std::vector<Image> images, int64_t memoryLimit);

// Images that leave each node the choices listed for it.
std::vector<Image> imagesWithin(std::vector<Choices> allowed);

}  // namespace partita::solver
