// Prints the table of docs/results.md that compares the search's estimates with the simulator.

#include <cstdio>

#include "tests/passes/plan/random_jobs.h"

namespace partita::testing {
namespace {

struct Errors {
  std::vector<double> ofTime, ofMemory;
};

void printRow(const char* models, const char* layouts, Errors errors) {
  if (errors.ofTime.empty()) return;
  std::ranges::sort(errors.ofTime);
  const auto close = llvm::count_if(errors.ofTime, [](double error) { return error <= 0.02; });
  const auto low = llvm::count_if(errors.ofMemory, [](double error) { return error < 0; });
  std::printf("| %s | %s | %zu | %td | %.2f%% | %.1f%% | %td", models, layouts,
              errors.ofTime.size(), close, 100 * errors.ofTime[errors.ofTime.size() / 2],
              100 * errors.ofTime.back(), low);
  if (low > 0) std::printf(" (by %.1f%%)", -100 * std::ranges::min(errors.ofMemory));
  std::puts(" |");
}

void printRows(const char* name, Models models) {
  constexpr unsigned kChosenCases = 50, kDrawnCases = 20;
  Errors plain, staged, drawn;
  const auto add = [](Errors& errors, const BuiltPlan& built) {
    errors.ofTime.push_back(std::abs(built.timeError()));
    errors.ofMemory.push_back(built.memoryError());
  };
  for (unsigned seed = 0; seed < kChosenCases; ++seed) {
    const BuiltPlan built = buildRandomJob(models, Layouts::Chosen, seed);
    add(built.finished.pipeline.stages > 1 ? staged : plain, built);
  }
  for (unsigned seed = 0; seed < kDrawnCases; ++seed) {
    add(drawn, buildRandomJob(models, Layouts::Drawn, seed));
  }
  printRow(name, "Searched or recipes, one stage", std::move(plain));
  printRow("", "The same, with stages", std::move(staged));
  printRow("", "Random", std::move(drawn));
}

}  // namespace
}  // namespace partita::testing

int main() {  // NOLINT(bugprone-exception-escape): a job that fails should end it.
  using partita::testing::Models;
  partita::testing::printRows("Decoders of width 1,024 to 8,192", Models::Large);
  partita::testing::printRows("Decoders of width 64 to 256", Models::Small);
  partita::testing::printRows("Tiny random graphs", Models::Mixed);
}
