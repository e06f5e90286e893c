// Runs the planner's solver on the instances of the IOPDDL contest. See docs/solver.md.

#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "benchmarks/iopddl/instance.h"
#include "strategy/solver/solver.h"

namespace partita::iopddl {
namespace {

using Clock = std::chrono::steady_clock;
using Row = std::map<std::string, std::string>;

constexpr double kTolerance = 0.02;
// The solver looks at the clock between steps, so it is asked to stop a little early.
constexpr double kShareForSolving = 0.97;

std::vector<Row> readPublished(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::string header;
  if (!std::getline(file, header)) throw std::runtime_error(path.string() + ": cannot be read");
  std::vector<Row> rows;
  for (std::string line; std::getline(file, line);) {
    std::istringstream names(header);
    std::istringstream cells(line);
    Row& row = rows.emplace_back();
    for (std::string name; std::getline(names, name, ',');) std::getline(cells, row[name], ',');
  }
  return rows;
}

double numberIn(const Row& row, const std::string& column) {
  try {
    return std::stod(row.at(column));
  } catch (const std::logic_error&) {
    throw std::runtime_error("published_costs.csv: a row has no number for " + column);
  }
}

// The target is the optimum where the contest reached it, and else 2% above the published lower
// bound, which no published cost is under.
bool meetsTarget(const std::filesystem::path& path, const Row& published) {
  const Clock::time_point start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  const std::chrono::duration<double> limit(numberIn(published, "time_limit_s"));
  const double contestBest = numberIn(published, "contest_best");
  const double bound = numberIn(published, "lower_bound");
  const double target = contestBest == bound ? bound : bound * (1 + kTolerance);

  const Instance instance = readInstance(path);
  double targetSeconds = solver::kInfinite;
  solver::Options options{
      .deadline = start + std::chrono::duration_cast<Clock::duration>(limit * kShareForSolving),
      .progress =
          [&](const solver::Progress& now) {
            if (now.cost <= target) targetSeconds = std::min(targetSeconds, elapsed());
          },
      .steps = solver::kInfinite,
      .wideSteps = solver::kInfinite};
  options.memoryLimit = instance.usageLimit.value_or(options.memoryLimit);
  const std::clock_t cpuStart = std::clock();
  const solver::Solution solution = solver::solve(problemOf(instance), options);
  const double seconds = elapsed();
  const double cpuSeconds = static_cast<double>(std::clock() - cpuStart) / CLOCKS_PER_SEC;

  const char* name = published.at("instance").c_str();
  const std::optional<Sum> cost = checkedCost(instance, solution.point.choices);
  if (!cost || static_cast<long double>(*cost) != solution.point.cost) {
    std::printf("%s: the answer is over the memory limit, or does not cost what the solver says\n",
                name);
    return false;
  }
  const bool isMet = solution.point.cost <= target && seconds <= limit.count() &&
                     solution.lowerBound <= contestBest;
  std::printf("%s: cost %.0f, %+.4f%% on the contest's best; bound %.0f (published %.0f)\n", name,
              solution.point.cost, 100 * (solution.point.cost / contestBest - 1),
              solution.lowerBound, bound);
  std::printf("   target %.0f reached after %.1f s; ran %.1f of %.0f s (%.1f s of CPU): %s\n",
              target, targetSeconds, seconds, limit.count(), cpuSeconds, isMet ? "met" : "MISSED");
  std::fflush(stdout);
  return isMet;
}

bool run(const std::filesystem::path& folder, const std::string& names) {
  bool areMet = true;
  std::string done;
  const std::filesystem::path own = folder / "published_costs.csv";
  for (Row& row : readPublished(exists(own) ? own : PUBLISHED_COSTS)) {
    const std::string& name = row["instance"];
    const auto path = folder / ("asplos-2025-iopddl-" + name + ".json.gz");
    if (names.empty() ? !exists(path) : names.find(name) == std::string::npos) continue;
    areMet &= meetsTarget(path, row);
    done += name;
  }
  if (done.empty() || done.size() < names.size())
    throw std::runtime_error(folder.string() + ": lacks instances " + names);
  return areMet;
}

}  // namespace
}  // namespace partita::iopddl

int main(int count, char** arguments) try {
  if (count < 2 || count > 3) throw std::runtime_error("usage: iopddl_benchmark FOLDER [LETTERS]");
  return partita::iopddl::run(arguments[1], count == 3 ? arguments[2] : "") ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
