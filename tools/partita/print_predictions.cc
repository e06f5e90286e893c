#include <algorithm>
#include <iomanip>

#include "base/support/error.h"
#include "tools/partita/plan_figures.h"
#include "tools/partita/print.h"
#include "tools/partita/table.h"

namespace partita::cli {
namespace {

std::string withDecimals(double value, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), value);
}

// "1,234,567"
std::string inThousands(double value) {
  std::string digits = withDecimals(value, 0);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

void printSpeed(std::ostream& out, const Plan& plan) {
  out << "  step    " << formatSeconds(plan.stepSeconds);
  if (!plan.collectives.empty()) {
    out << ", of which " << formatSeconds(plan.communicationSeconds)
        << (plan.training ? " waiting for collectives" : " in collectives");
  }
  if (plan.bubbleSeconds > 0)
    out << " and " << formatSeconds(plan.bubbleSeconds) << " in the bubble";
  out << "\n  rate    ";
  if (const std::optional<double> rate = tokensPerSecond(plan)) {
    out << inThousands(*rate) << " tokens a second, ";
  }
  out << "MFU " << withDecimals(100 * flopsUtilization(plan), 1) << "%\n";
}

void printMemory(std::ostream& out, const Plan& plan) {
  const MemoryUse& memory = plan.peakBytes;
  out << "  memory  " << formatBytes(memory.total()) << " on the fullest device: weights "
      << formatBytes(memory.weights);
  if (plan.training) {
    out << ", gradients " << formatBytes(memory.gradients) << ", optimizer state "
        << formatBytes(memory.optimizerState);
  }
  out << ", activations " << formatBytes(memory.activations);
  if (memory.staging > 0) out << ", staging and workspaces " << formatBytes(memory.staging);
  out << '\n';
}

void printSearch(std::ostream& out, const Plan& plan, const SearchReport& search) {
  out << "  search  ";
  if (search.lowerBoundSeconds > 0) {
    out << "no plan of those searched is below " << formatSeconds(search.lowerBoundSeconds)
        << ", a gap of " << withDecimals(100 * gapToBound(plan, search), 2) << "%";
  } else {
    out << "no bound was proven";
  }
  out << (search.ranOutOfTime ? " (--time-limit ended it after " : " (it took ")
      << formatSeconds(search.seconds) << ")\n";
}

void printRecipes(std::ostream& out, const Plan& plan, const std::vector<HandRecipe>& recipes) {
  if (recipes.empty()) return;
  std::vector<Row> rows = {{"recipe", "step", "of this plan", "memory", "flags"}};
  for (const auto& [name, flags, cost] : recipes) {
    rows.push_back(cost ? Row{name, formatSeconds(cost->stepSeconds),
                              withDecimals(cost->stepSeconds / plan.stepSeconds, 2) + "x",
                              formatBytes(cost->peakBytes.total()), flags}
                        : Row{name, "", "", "does not fit", flags});
  }
  out << "\nThe usual hand recipes, predicted\n";
  printTable(out, "lrrrl", rows);
}

}  // namespace

void printPredictions(std::ostream& out, const PlanReport& report) {
  const Plan& plan = report.plan;
  if (plan.search) printRecipes(out, plan, plan.search->recipes);
  out << "\nPredicted, not measured\n";
  printSpeed(out, plan);
  printMemory(out, plan);
  const auto isSearched = [](const PlannedOp& op) { return op.source == Source::Search; };
  if (plan.search && plan.devices() > 1 && std::ranges::any_of(plan.ops, isSearched)) {
    printSearch(out, plan, *plan.search);
  }
  if (const std::optional<Plan>& half = report.inBf16) {
    out << "  bf16    --dtype bf16 would take " << formatSeconds(half->stepSeconds) << " and "
        << formatBytes(half->peakBytes.total()) << " with the same strategies\n";
  }
}

}  // namespace partita::cli
