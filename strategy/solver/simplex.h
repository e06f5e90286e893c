#pragma once

#include <vector>

namespace partita::solver {

// Maximise gains . x, with x >= 0 and rows[r] . x <= room[r], where no room is negative.
struct LinearProgram {
  std::vector<double> gains;
  std::vector<std::vector<double>> rows;
  std::vector<double> room;
};

struct LinearSolution {
  std::vector<double> amounts;  // x
  std::vector<double> prices;   // What one more of each row's room would gain; never negative.
  double steps = 0;
};

// For small dense programs with entries near 1. The answers only steer the search: no bound
// relies on their accuracy.
LinearSolution maximise(LinearProgram program);

}  // namespace partita::solver
