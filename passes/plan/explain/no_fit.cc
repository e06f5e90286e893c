#include "passes/plan/explain/no_fit.h"

#include <numeric>

#include "base/support/error.h"
#include "base/support/text.h"
#include "passes/plan/constraints/zero.h"
#include "passes/plan/search/planner.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

constexpr int kMostDoublings = 8;

bool fits(const PlanRequest& request, ModelViews& model, int64_t limit) {
  try {
    const PipelineChoices choices = choosePipelines(request, model);
    Shape stages = choices.stages;
    llvm::append_range(stages, choices.spareStages);
    return Planner(model, request, choices, lastDeadlinesOf(request))
        .search(Planner::Goal::Any, stages, jobsFor(request), limit)
        .has_value();
  } catch (const Error& error) {
    // The pins do not suit this count.
    if (error.kind() != Error::Kind::Refused) throw;
    return false;
  }
}

std::string remediesFor(const Plan& leanest, const PlanRequest& request, int64_t rows) {
  std::string text = "more --devices, ";
  if (request.dtype == DType::F32) text += "--dtype bf16, ";
  if (const std::optional<TrainingJob>& job = request.training) {
    if (leanest.pipeline.microbatches * leanest.mesh.deviceCount() < rows)
      text += "more --microbatches, ";
    if (job->zero.value_or(kLastZeroStage) < kLastZeroStage && request.devices > 1)
      text += "--zero 3, ";
    if (job->recompute.value_or(Recompute::Full) != Recompute::Full) text += "--recompute full, ";
  }
  const auto isSearched = [](const PlannedOp& op) { return op.source == Source::Search; };
  if (request.devices > 1 &&
      (request.options.randomStrategy || !llvm::all_of(leanest.ops, isSearched)))
    text += "leaving more ops to the search, ";
  return text + "smaller dimensions or a higher --memory-limit";
}

std::string largestTensorsOf(const Plan& plan) {
  std::vector<std::pair<int64_t, std::string>> tensors;
  for (const PlannedTensor& tensor :
       llvm::concat<const PlannedTensor>(plan.parameters, plan.inputs))
    tensors.emplace_back(tensor.bytes, tensor.name);
  for (const PlannedOp& op : plan.ops)
    tensors.emplace_back(op.resultBytes, "the result of " + op.name);
  std::ranges::sort(tensors, std::greater());
  std::vector<std::string> largest;
  for (const auto& [bytes, name] : llvm::ArrayRef(tensors).take_front(3))
    largest.push_back(concat(name, " (", formatBytes(bytes), ")"));
  return largest.empty() ? "" : "\n  the largest tensors are " + listOfNames(largest);
}

// In whole nodes, by bisection. Nothing if the strategies are written for the request's own count,
// if far more do not help, or if the time limit comes before any count that does.
std::optional<int64_t> fewestDevicesFor(PlanRequest request, ModelViews& model, int64_t limit) {
  if (choosePipelines(request, model).hasOpPins || limit <= request.cluster.workspaceBytes)
    return std::nullopt;
  const int64_t node = request.cluster.links.front().devices;
  const v1::PlanOptions& pins = request.options;
  const int64_t pinned = pins.pipeline.value_or(1) * std::lcm(pins.tensorParallel.value_or(1) *
                                                                  pins.contextParallel.value_or(1),
                                                              pins.expertParallel.value_or(1));
  const auto fitsOn = [&](int64_t devices) {
    request.devices = devices;
    return fits(request, model, limit);
  };
  const auto isLate = [&] { return request.now() >= lastDeadlinesOf(request).stop; };
  const auto strideAt = [&](int64_t devices) {
    return node > 0 && devices > node ? std::lcm(node, pinned) : pinned;
  };
  int64_t tooFew = request.devices, enough = tooFew;
  for (int doublings = 0;; ++doublings, tooFew = enough) {
    enough = roundUp(2 * tooFew, strideAt(2 * tooFew));
    if (doublings == kMostDoublings || enough > kMaxDevices || isLate()) return std::nullopt;
    if (request.cluster.devices > 0 && enough > 2 * request.cluster.devices) return std::nullopt;
    if (fitsOn(enough)) break;
  }
  while (true) {
    const int64_t half = std::midpoint(tooFew + 1, enough - 1);
    const int64_t middle = roundUp(half, strideAt(half));
    if (middle <= tooFew || middle >= enough || isLate()) return enough;
    (fitsOn(middle) ? enough : tooFew) = middle;
  }
}

}  // namespace

void refuseForMemory(const Plan& leanest, const PlanRequest& request, ModelViews& model,
                     bool ranOutOfTime) {
  const MemoryUse& use = leanest.peakBytes;
  const int64_t limit = request.memoryLimit();
  const std::optional<int64_t> fewestDevices = fewestDevicesFor(request, model, limit);
  const std::string training = leanest.training
                                   ? concat(", gradients ", formatBytes(use.gradients),
                                            ", optimizer state ", formatBytes(use.optimizerState))
                                   : "";
  refuse(ranOutOfTime ? "no plan that was found within --time-limit fits " : "no plan fits ",
         request.options.memoryLimit ? "--memory-limit " + formatBytes(limit)
                                     : concat("the ", formatBytes(limit), " of one ",
                                              printable(request.cluster.name), " device"),
         ranOutOfTime ? "; the leanest needs " : "; the least that would do is ",
         formatBytes(use.total()), " (", use.total(), " bytes), so ",
         formatBytes(use.total() - limit), " is missing", "\n  weights take ",
         formatBytes(use.weights), training, ", activations ", formatBytes(use.activations),
         " and staging ", formatBytes(use.staging), largestTensorsOf(leanest),
         fewestDevices ? concat("\n  the fewest devices found to do are ", *fewestDevices) : "",
         "\n  try ", ranOutOfTime ? "a longer --time-limit, " : "",
         remediesFor(leanest, request, model.whole().rows));
}

}  // namespace partita::passes
