#pragma once

// Decides which nodes are stored, and which kernel computes each.

#include <deque>

#include "backend/graph/local_graph.h"

namespace partita::backend {

// The nodes that one kernel stores. Whatever else they need, and is not stored, it computes.
struct Fusion {
  static constexpr int kNoLoop = -1;  // For a dimension whose extent is 1.

  struct Root {
    Node* node = nullptr;
    std::vector<int> loops;  // One a dimension.
  };

  Dims loops;
  // The loops that every reduction or running sum in the kernel walks; the others are its rows.
  std::vector<int> columns;
  std::vector<Root> roots;
  int64_t position = 0;  // It runs in place of this node of the graph's order.
};

// Whether it takes many instructions, as an exponential does.
bool isCostly(Function function);

// In the graph's order. Unless `fuses`, only views and constants are computed by their readers.
std::deque<Fusion> fuse(LocalGraph& graph, bool fuses);

}  // namespace partita::backend
