// Where a plan's time and memory go.

#include <algorithm>
#include <cmath>

#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/formats/names.h"
#include "strategy/plan/parallelism.h"
#include "tools/partita/strategy/text.h"

namespace partita::cli {
namespace {

constexpr size_t kMostRows = 8;
constexpr double kBarWidth = 30;

using Format = std::string (*)(double);

std::string asBytes(double bytes) { return formatBytes(static_cast<int64_t>(bytes)); }

// Parts of a whole, largest first. Those that play one part in several layers add up.
class Shares {
 public:
  Shares(double whole, Format format) : whole_(whole), format_(format) {}

  void add(const LayerItem& item, double amount) {
    // Anything less is rounding.
    if (amount <= whole_ * 1e-6) return;
    items_.push_back(item);
    amounts_.push_back(amount);
  }

  void print(std::ostream& out, const std::string& title) const {
    std::vector<FoldedRow> folded = foldLayers(items_);
    sortByKey(folded, [&](const FoldedRow& row) { return -sumOf(row); });
    if (folded.empty()) return;
    // The table has no headings, so its first line ends the title's.
    std::vector<Row> rows = {{"", "", "", "", "", ""}};
    const size_t listed = folded.size() > kMostRows + 1 ? kMostRows : folded.size();
    FoldedRow rest;
    for (size_t at = 0; at < folded.size(); ++at) {
      const std::vector<size_t>& members = folded[at].members;
      if (at < listed) {
        rows.push_back(describe(folded[at], items_[members[0]].details));
      } else {
        rest.members.insert(rest.members.end(), members.begin(), members.end());
      }
    }
    rest.name = concat(rest.members.size(), " others");
    if (!rest.members.empty()) rows.push_back(describe(rest, ""));
    out << '\n' << title;
    printTable(out, "rrllll", rows);
  }

 private:
  Row describe(const FoldedRow& row, const std::string& details) const {
    const double sum = sumOf(row), share = std::clamp(sum / whole_, 0.0, 1.0);
    const char* noun = row.members.size() > 1 ? "layers " : "layer ";
    return {format_(sum),
            asPercent(sum, whole_),
            std::string(std::lround(share * kBarWidth), '#'),
            row.name,
            row.layers.empty() ? "" : noun + row.layers,
            details};
  }

  double sumOf(const FoldedRow& row) const {
    double sum = 0;
    for (size_t member : row.members) sum += amounts_[member];
    return sum;
  }

  double whole_;
  Format format_;
  std::vector<LayerItem> items_;
  std::vector<double> amounts_;
};

Shares partsOfStep(const Plan& plan) {
  Shares parts(plan.stepSeconds, formatSeconds);
  double forward = 0, backward = 0, reshards = 0;
  for (const PlannedOp& op : plan.ops) {
    forward += op.seconds;
    backward += op.backwardSeconds;
    reshards += op.reshardSeconds;
  }
  parts.add({plan.training ? "ops, forward" : "ops"}, forward);
  parts.add({"ops, backward"}, backward);
  parts.add({"moving results between layouts"}, reshards);
  parts.add({"the optimizer"}, plan.updateSeconds);
  parts.add({plan.training ? "moving parameters, their gradients and inputs"
                           : "moving parameters and inputs"},
            plan.stepSeconds - forward - backward - reshards - plan.updateSeconds);
  return parts;
}

Shares partsOfBusiestStage(const Plan& plan) {
  Shares parts(plan.stepSeconds, formatSeconds);
  parts.add({"the busiest stage's ops"},
            plan.stepSeconds - plan.communicationSeconds - plan.updateSeconds - plan.bubbleSeconds);
  parts.add({"its collectives and sends"}, plan.communicationSeconds);
  parts.add({"its optimizer"}, plan.updateSeconds);
  parts.add({"waiting for other stages"}, plan.bubbleSeconds);
  return parts;
}

void printTime(std::ostream& out, const Plan& plan) {
  const int64_t stages = plan.pipeline.stages;
  // The ops and collectives are those of all stages, each of which has a step's time.
  Shares ops(plan.stepSeconds * static_cast<double>(stages), formatSeconds), collectives = ops;
  for (const PlannedOp& op : plan.ops) {
    ops.add({op.name, op.block, toString(op.tuples)},
            op.seconds + op.backwardSeconds + op.reshardSeconds);
  }
  for (const PlannedCollective& collective : plan.collectives) {
    collectives.add({concat(collective.count, " x ", nameOf(collective.kind), " of ",
                            formatBytes(collective.bytes), " among ", collective.groupSize),
                     std::nullopt, "first for " + collective.first},
                    collective.seconds);
  }
  const Shares parts = stages > 1 ? partsOfBusiestStage(plan) : partsOfStep(plan);
  parts.print(out, "A step is predicted to take " + formatSeconds(plan.stepSeconds));
  const std::string ofAll = stages > 1 ? ", as shares of all stages' time" : "";
  ops.print(out, "By op, with the moves of its result" + ofAll);
  collectives.print(out, stages > 1 ? "Collectives and sends" + ofAll
                                    : "Collectives, which are counted above, take " +
                                          formatSeconds(plan.communicationSeconds));
}

struct Moment {
  size_t op = 0;
  bool isBackward = false;
  int64_t bytes = 0;
};

Moment fullestMoment(const Plan& plan) {
  Moment fullest;
  for (size_t at = 0; at < plan.ops.size(); ++at) {
    for (const Moment& moment : {Moment{at, false, plan.ops[at].liveBytes},
                                 Moment{at, true, plan.ops[at].backwardLiveBytes}}) {
      if (moment.bytes > fullest.bytes) fullest = moment;
    }
  }
  return fullest;
}

bool isOnStage(const PlannedTensor& tensor, int64_t stage) {
  return tensor.stages.empty() || std::ranges::count(tensor.stages, stage) > 0;
}

int64_t fullestStage(const Plan& plan) {
  return std::ranges::max_element(plan.stagePeakBytes) - plan.stagePeakBytes.begin();
}

// The inputs, and the results that are made by then and still needed.
void printActivations(std::ostream& out, const Plan& plan, const Moment& moment) {
  std::map<std::string_view, size_t> lastReader;
  for (size_t at = 0; at < plan.ops.size(); ++at) {
    for (const std::string& name : plan.ops[at].reads) lastReader[name] = at;
  }
  Shares results(static_cast<double>(plan.peakBytes.total()), asBytes);
  const int64_t stage = fullestStage(plan);
  for (const PlannedTensor& input : plan.inputs) {
    if (!isOnStage(input, stage)) continue;
    results.add({input.name, std::nullopt, "an input"}, static_cast<double>(input.bytes));
  }
  for (size_t at = 0; at <= moment.op; ++at) {
    const PlannedOp& op = plan.ops[at];
    if (op.chunk && plan.pipeline.stageOf(*op.chunk) != stage) continue;
    const auto reader = lastReader.find(op.name);
    const bool isAwaited = reader == lastReader.end() || reader->second >= moment.op;
    if (op.isSaved || (isAwaited && !moment.isBackward)) {
      results.add({op.name, op.block, op.isSaved ? "kept for the backward pass" : ""},
                  static_cast<double>(op.resultBytes));
    }
  }
  results.print(out, concat("It is fullest at ", moment.isBackward ? "the gradient of " : "",
                            printable(plan.ops[moment.op].name), ", with these results",
                            plan.pipeline.stages > 1 ? " of one microbatch" : ""));
}

void printMemory(std::ostream& out, const Plan& plan) {
  const int64_t total = plan.peakBytes.total();
  Shares kinds(static_cast<double>(total), asBytes), parameters = kinds;
  for (const auto& [name, bytes] : kMemoryKinds) {
    kinds.add({name}, static_cast<double>(plan.peakBytes.*bytes));
  }
  kinds.print(
      out, concat("The fullest device",
                  plan.stagePeakBytes.empty() ? "" : concat(", on stage ", fullestStage(plan), ","),
                  " is predicted to hold ", formatBytes(total), " of its ",
                  formatBytes(plan.cluster.memoryBytes)));
  const auto layers = layersOfParameters(plan);
  for (const PlannedTensor& tensor : plan.parameters) {
    if (!isOnStage(tensor, fullestStage(plan))) continue;
    const bool isWhole = elementCount(tensor.slices) == 1 && plan.mesh.deviceCount() > 1;
    parameters.add(
        {tensor.name, layers.at(tensor.name),
         toString(tensor.shape) + (isWhole ? " whole" : " cut " + asCounts(tensor.slices))},
        static_cast<double>(tensor.bytes + tensor.gradientBytes + tensor.optimizerBytes));
  }
  parameters.print(
      out, plan.training ? "By parameter, with its gradient and optimizer state" : "By parameter");
  if (const Moment moment = fullestMoment(plan); moment.bytes > 0) {
    printActivations(out, plan, moment);
  }
}

void printRecipes(std::ostream& out, const Plan& plan) {
  if (!plan.dataParallel && !plan.tensorParallel) return;
  std::vector<Row> rows = {{"", "step", "in collectives", "memory", ""}};
  const auto add = [&](const char* name, const std::optional<RecipeCost>& cost) {
    if (!cost) return;
    const int64_t bytes = cost->peakBytes.total();
    rows.push_back(
        {name, formatSeconds(cost->stepSeconds), formatSeconds(cost->communicationSeconds),
         formatBytes(bytes),
         bytes > plan.memoryLimit.value_or(plan.cluster.memoryBytes) ? "does not fit" : ""});
  };
  add("this plan", RecipeCost{plan.stepSeconds, plan.communicationSeconds, plan.peakBytes});
  add("data parallel", plan.dataParallel);
  add("tensor parallel", plan.tensorParallel);
  printSection(out, "Beside the usual recipes", "lrrrl", rows);
}

}  // namespace

void explainPlan(std::ostream& out, const NamedFile& file) {
  out << headingOf(file);
  if (file.plan.pipeline.stages > 1) explainPipeline(out, file.plan);
  if (!file.plan.hasCosts()) {
    out << withoutCosts(file);
    return;
  }
  printTime(out, file.plan);
  printMemory(out, file.plan);
  if (hasExperts(file.plan)) out << "\nThe experts' load: " << describeLoad(file.plan) << ".\n";
  printRecipes(out, file.plan);
}

}  // namespace partita::cli
