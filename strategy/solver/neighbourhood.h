#pragma once

#include <random>

#include "strategy/solver/messages.h"
#include "strategy/solver/part.h"

namespace partita::solver {

// A part of a problem around a point, and an order of its nodes that makes elimination exact.
struct Neighbourhood {
  Part part;
  std::vector<int> order;
};

// Draws parts that are narrow enough to be solved exactly, however wide the problem.
class Neighbourhoods {
 public:
  Neighbourhoods(const Problem& problem, const ChoiceBounds& bounds, std::mt19937& random);

  struct Size {
    size_t nodes = 0;   // Freed around a random one.
    int mergeBits = 0;  // No merge visits more than two to this power of combinations.
  };
  // Where the freed nodes are too entangled, some lose the choices with the highest bounds.
  Neighbourhood draw(const Choices& centre, Size size, int64_t memoryLimit);

 private:
  std::vector<int> freedNodes(size_t count);

  const Problem& problem_;
  const ChoiceBounds& bounds_;
  std::vector<std::vector<int>> neighbours_;  // Ascending, and with a choice.
  std::mt19937& random_;
};

}  // namespace partita::solver
