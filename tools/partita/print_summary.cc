#include <algorithm>
#include <iomanip>

#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/options/recorded.h"
#include "strategy/plan/figures.h"
#include "strategy/plan/parallelism.h"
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

void printLine(std::ostream& out, const char* label, const std::string& text) {
  out << concat("  ", std::left, std::setw(8), label, text, '\n');
}

void printHeading(std::ostream& out, const Plan& plan) {
  const bool fits = plan.peakBytes.total() <= memoryLimitOf(plan);
  out << (plan.training     ? "Training"
          : plan.generation ? "Generation"
                            : "Inference")
      << (fits ? " fits on " : " may not fit on ")
      << counted(plan.devices(), printable(plan.cluster.name) + " device") << ", in "
      << nameOf(plan.dtype);
  for (const auto& [name, size] : plan.dims) out << ", " << printable(name) << "=" << size;
  out << '\n';
}

const char* describe(ContextAttention way) {
  if (way == ContextAttention::Ring) return "ring attention";
  return way == ContextAttention::Heads ? "attention by heads" : "attention on gathered keys";
}

std::string describeLayout(const Plan& plan) {
  const std::optional<Parallelism> parallelism = parallelismOf(plan);
  std::string text = parallelism ? toString(*parallelism) : "chosen op by op";
  const auto [stages, virtualStages, microbatches, kind] = plan.pipeline;
  if (!parallelism && stages > 1) text += ", in " + counted(stages, "stage");
  if (virtualStages > 1) text += ", " + counted(virtualStages, "virtual stage");
  if (microbatches > 1) text += ", " + counted(microbatches, "microbatch");
  if (const auto schedule = scheduleKindOf(plan))
    text += concat(", ", nameOf(*schedule), " schedule");
  if (const auto way = contextAttentionOf(plan)) text += concat(", ", describe(*way));
  if (const auto parts = plan.otherOptions.find("--overlap-chunks");
      parts != plan.otherOptions.end() && parts->second.at(0) != "1") {
    text += concat(", products overlapped in ", parts->second.at(0), " parts");
  }
  if (!plan.training) return text;
  if (plan.training->zero > 0) text += concat(", ZeRO ", *plan.training->zero);
  const Recompute recompute = plan.training->recompute.value_or(Recompute::None);
  if (recompute != Recompute::None) text += concat(", ", nameOf(recompute), " recomputation");
  if (plan.training->lossChunks)
    text += concat(", loss in ", *plan.training->lossChunks, " chunks");
  return text;
}

std::string describeStep(const Plan& plan) {
  std::string text = formatSeconds(plan.stepSeconds);
  if (!plan.collectives.empty()) {
    text += concat(", of which ", formatSeconds(plan.communicationSeconds),
                   plan.training ? " waiting for collectives" : " in collectives");
  }
  if (plan.bubbleSeconds > 0) {
    text += concat(" and ", formatSeconds(plan.bubbleSeconds), " in the bubble");
  }
  return text;
}

std::string describeRate(const Plan& plan) {
  const std::optional<double> tokens = tokensPerSecond(plan);
  return concat(tokens ? inThousands(*tokens) + " tokens a second, " : "", "MFU ",
                withDecimals(100 * flopsUtilization(plan), 1), "%");
}

void printMemory(std::ostream& out, const Plan& plan) {
  const MemoryUse& memory = plan.peakBytes;
  printLine(out, "memory",
            concat(formatBytes(memory.total()), " of ", formatBytes(memoryLimitOf(plan)),
                   " on the fullest device"));
  std::string parts;
  for (const auto& [name, kind] : kMemoryKinds) {
    if (memory.*kind == 0) continue;
    parts += concat(parts.empty() ? "" : ", ", name, " ", formatBytes(memory.*kind));
  }
  if (!parts.empty()) printLine(out, "", parts);
}

void printFlags(std::ostream& out, const Plan& plan) {
  const OptionWords words = recordedOptions(plan);
  std::string flags = asFlags(plan.otherOptions, Topic::Plan);
  const auto add = [&](const std::string& more) { flags += (flags.empty() ? "" : " ") + more; };
  if (plan.training) add("--train " + asFlags(words, Topic::Training));
  if (plan.generation) add("--generate " + asFlags(words, Topic::Generation));
  if (plan.pipeline != Pipeline()) add(pipelineFlags(plan));
  if (const std::string techniques = techniqueFlags(plan); !techniques.empty()) add(techniques);
  if (!flags.empty()) printLine(out, "flags", flags);
}

std::string describeSearch(const Plan& plan, const SearchReport& search) {
  return concat(search.lowerBoundSeconds > 0
                    ? concat("within ", withDecimals(100 * gapToBound(plan, search), 2),
                             "% of the fastest plan searched, by the search's estimates")
                    : "no bound was proven",
                search.ranOutOfTime ? " (--time-limit ended it after " : " (it took ",
                formatSeconds(search.seconds), ")");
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
  out << "\nThe usual hand recipes, estimated (plan with a row's flags for its own figures)\n";
  printTable(out, "lrrrl", rows);
}

}  // namespace

std::string describeLoad(const Plan& plan) {
  const double load = assumedLoadOf(plan);
  return (load > 1 ? concat("times assume ", load, " times an even load on the busiest device")
                   : "each device has every expert, so its load is even") +
         "; memory holds for any routing";
}

std::string pipelineFlags(const Plan& plan) {
  const auto [stages, virtualStages, microbatches, kind] = plan.pipeline;
  return concat("--pipeline ", stages,
                virtualStages > 1 ? concat(" --virtual-stages ", virtualStages) : "",
                microbatches > 1 ? concat(" --microbatches ", microbatches) : "");
}

std::optional<ScheduleKind> scheduleKindOf(const Plan& plan) {
  if (!plan.training || plan.pipeline.stages == 1) return std::nullopt;
  return plan.pipeline.schedule;
}

std::string techniqueFlags(const Plan& plan) {
  std::string flags;
  if (const auto schedule = scheduleKindOf(plan)) {
    flags = concat("--pipeline-schedule ", nameOf(*schedule));
  }
  if (const auto way = contextAttentionOf(plan)) {
    flags += concat(flags.empty() ? "" : " ", "--context-attention ", nameOf(*way));
  }
  return flags;
}

void printSummary(std::ostream& out, const PlanReport& report) {
  const Plan& plan = report.plan;
  printHeading(out, plan);
  printLine(out, "layout", describeLayout(plan));
  printLine(out, "step", describeStep(plan));
  printLine(out, "rate", describeRate(plan));
  printMemory(out, plan);
  if (hasExperts(plan)) printLine(out, "load", describeLoad(plan));
  out << "\nPredicted, not measured.\n";
  printFlags(out, plan);
  const auto isSearched = [](const PlannedOp& op) { return op.source == Source::Search; };
  if (plan.search && plan.devices() > 1 && std::ranges::any_of(plan.ops, isSearched)) {
    printLine(out, "search", describeSearch(plan, *plan.search));
  }
  if (const std::optional<Plan>& half = report.inBf16) {
    printLine(out, "bf16",
              concat("--dtype bf16 would take ", formatSeconds(half->stepSeconds), " and ",
                     formatBytes(half->peakBytes.total()), " with the same strategies"));
  }
  if (plan.search) printRecipes(out, plan, plan.search->recipes);
}

}  // namespace partita::cli
