#include "strategy/solver/simplex.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace partita::solver {
namespace {

constexpr double kLeastPivot = 1e-11;
constexpr double kLeastGain = 1e-13;

// The row whose room runs out first as the column grows; -1 if none does.
int tightestRow(const LinearProgram& program, size_t column) {
  int tightest = -1;
  double least = 0;
  for (size_t row = 0; row < program.rows.size(); ++row) {
    if (program.rows[row][column] < kLeastPivot) continue;
    const double reach = program.room[row] / program.rows[row][column];
    if (tightest >= 0 && reach >= least) continue;
    tightest = static_cast<int>(row);
    least = reach;
  }
  return tightest;
}

// The column's variable and the row's change places.
void exchange(LinearProgram& program, size_t row, size_t column) {
  std::vector<double>& pivots = program.rows[row];
  const double pivot = std::exchange(pivots[column], 1);
  for (double& entry : pivots) entry /= pivot;
  program.room[row] /= pivot;
  const auto clear = [&](std::vector<double>& entries) {
    const double factor = std::exchange(entries[column], 0);
    for (size_t at = 0; at < entries.size(); ++at) entries[at] -= factor * pivots[at];
    return factor;
  };
  for (size_t other = 0; other < program.rows.size(); ++other) {
    if (other == row) continue;
    const double used = clear(program.rows[other]) * program.room[row];
    program.room[other] = std::max(0.0, program.room[other] - used);
  }
  clear(program.gains);
}

}  // namespace

LinearSolution maximise(LinearProgram program) {
  const size_t width = program.gains.size();
  const size_t height = program.rows.size();
  // Variables from `width` on are the rows' unused room.
  std::vector<size_t> ofColumn(width);
  std::vector<size_t> ofRow(height);
  std::iota(ofColumn.begin(), ofColumn.end(), 0);
  std::iota(ofRow.begin(), ofRow.end(), width);
  LinearSolution solution{std::vector<double>(width), std::vector<double>(height)};
  // The count ends a cycle of exchanges that gain nothing.
  for (size_t turn = 0; turn < 8 * (width + height); ++turn) {
    const size_t column = std::ranges::max_element(program.gains) - program.gains.begin();
    if (program.gains[column] < kLeastGain) break;
    const int row = tightestRow(program, column);
    if (row < 0) break;
    exchange(program, row, column);
    std::swap(ofRow[row], ofColumn[column]);
    solution.steps += static_cast<double>(width * height);
  }
  for (size_t row = 0; row < height; ++row) {
    if (ofRow[row] < width) solution.amounts[ofRow[row]] = program.room[row];
  }
  for (size_t column = 0; column < width; ++column) {
    if (ofColumn[column] < width) continue;
    solution.prices[ofColumn[column] - width] = std::max(0.0, -program.gains[column]);
  }
  return solution;
}

}  // namespace partita::solver
