#include "tools/partita/strategy/report/page_data.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "nlohmann/json.hpp"

#include "base/support/text.h"
#include "strategy/plan/figures.h"
#include "strategy/plan/parallelism.h"
#include "tools/partita/strategy/report/stages.h"

namespace partita::report {
namespace {

using Json = nlohmann::json;

template <class Item, class Describe>
Json listOf(const std::vector<Item>& items, Describe describe) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(describe(item));
  return list;
}

// Turns a name into ["ops", 3]. The page cannot, since two names may look alike once printable.
class References {
 public:
  explicit References(const Plan& plan) {
    add(plan.ops, "ops", values_);
    add(plan.inputs, "inputs", values_);
    add(plan.parameters, "parameters", values_);
    add(plan.outputs, "outputs", values_);
    add(plan.inputs, "inputs", inputs_);
    add(plan.parameters, "parameters", parameters_);
  }

  // Null for a constant. What the plan does not list stays a name.
  Json value(const std::string& name) const { return find(values_, name); }
  Json parameter(const std::string& name) const { return find(parameters_, name); }

  // An op may bear the name of a parameter or an input.
  Json operand(const PlannedOp& op, const std::string& name) const {
    if (std::ranges::count(op.parameters, name) > 0) return parameter(name);
    return name == op.name ? find(inputs_, name) : value(name);
  }

 private:
  using Table = std::map<std::string, Json>;

  template <class Item>
  static void add(const std::vector<Item>& items, const char* list, Table& table) {
    for (size_t at = 0; at < items.size(); ++at) {
      table.try_emplace(items[at].name, Json::array({list, at}));
    }
  }

  static Json find(const Table& table, const std::string& name) {
    if (name.empty()) return nullptr;
    const auto found = table.find(name);
    return found == table.end() ? Json(printable(name)) : found->second;
  }

  Table values_, inputs_, parameters_;
};

Json transferData(const Transfer& transfer) {
  return {{"kind", nameOf(transfer.kind)},
          {"phase", nameOf(transfer.phase)},
          {"groupSize", transfer.groupSize},
          {"bytes", transfer.bytes},
          {"seconds", transfer.seconds}};
}

Json runnerUpData(const RunnerUp& runnerUp) {
  return {{"tuples", toString(runnerUp.tuples)},
          {"extraSeconds", runnerUp.extraSeconds},
          {"extraBytes", runnerUp.extraBytes}};
}

Json opData(const PlannedOp& op, const References& references) {
  const auto parameter = [&](const std::string& name) { return references.parameter(name); };
  const auto operand = [&](const std::string& name) { return references.operand(op, name); };
  return {{"name", printable(op.name)},
          {"kind", printable(op.kind)},
          {"layer", op.block ? Json(*op.block) : Json()},
          {"chunk", op.chunk ? Json(*op.chunk) : Json()},
          {"parameters", listOf(op.parameters, parameter)},
          {"reads", listOf(op.reads, operand)},
          {"tuples", toString(op.tuples)},
          {"counts", op.tuples},
          {"source", nameOf(op.source)},
          {"chosenBy", nameOf(op.chosenBy)},
          {"factors", printable(op.factors)},
          {"sizes", op.sizes},
          {"axes", op.axes},
          {"seconds", op.seconds},
          {"reshardSeconds", op.reshardSeconds},
          {"backwardSeconds", op.backwardSeconds},
          {"transfers", listOf(op.transfers, transferData)},
          {"resultBytes", op.resultBytes},
          {"liveBytes", op.liveBytes},
          {"backwardLiveBytes", op.backwardLiveBytes},
          {"isSaved", op.isSaved},
          {"runnersUp", listOf(op.runnersUp, runnerUpData)}};
}

Json tensorData(const PlannedTensor& tensor) {
  return {{"name", printable(tensor.name)},
          {"shape", tensor.shape},
          {"slices", tensor.slices},
          {"bytes", tensor.bytes},
          {"stages", tensor.stages},
          {"transfers", listOf(tensor.transfers, transferData)},
          {"isTrained", tensor.isTrained},
          {"optimizerSlices", tensor.optimizerSlices},
          {"gradientBytes", tensor.gradientBytes},
          {"optimizerBytes", tensor.optimizerBytes}};
}

Json costData(const RecipeCost& cost) {
  const MemoryUse& memory = cost.peakBytes;
  return {{"seconds", cost.stepSeconds},
          {"communicationSeconds", cost.communicationSeconds},
          {"peakBytes", memory.total()},
          {"memory",
           {{"weights", memory.weights},
            {"gradients", memory.gradients},
            {"optimizerState", memory.optimizerState},
            {"activations", memory.activations},
            {"staging", memory.staging}}}};
}

Json trainingData(const TrainingJob& job) {
  return {{"loss", nameOf(job.loss)},
          {"optimizer", nameOf(job.optimizer)},
          {"microbatches", job.microbatches},
          {"zero", job.zero ? Json(*job.zero) : Json()},
          {"recompute", job.recompute ? Json(nameOf(*job.recompute)) : Json()}};
}

// A stage's tasks are many, so each is five whole numbers of one list: its chunk, its microbatch,
// its kind, the ticks since the last one's end, and its own.
Json scheduleData(const SimulatedStep& step) {
  constexpr double kTicks = 1e8;
  const double tick = step.timeline.seconds / kTicks;
  Json stages = Json::array();
  for (const std::vector<Timeline::Span>& spans : step.timeline.stages) {
    std::vector<int64_t> numbers;
    int64_t last = 0;
    for (const auto& [task, from, to] : spans) {
      const int64_t begin = std::llround(from / tick), end = std::llround(to / tick);
      numbers.insert(numbers.end(), {task.chunk, task.microbatch, static_cast<int64_t>(task.kind),
                                     begin - last, end - begin});
      last = end;
    }
    stages.push_back(numbers);
  }
  return {{"microbatches", step.microbatches},
          {"seconds", step.timeline.seconds},
          {"bubble", step.timeline.bubble()},
          {"tick", tick},
          {"stages", std::move(stages)}};
}

Json layoutData(const Plan& plan) {
  const std::optional<Parallelism> layout = parallelismOf(plan);
  if (!layout) return nullptr;
  return {{"text", toString(*layout)},         {"data", layout->data},
          {"tensor", layout->tensor},          {"context", layout->context},
          {"copies", layout->copies},          {"expert", layout->expert},
          {"assumedLoad", assumedLoadOf(plan)}};
}

Json pipelineData(const Plan& plan) {
  const std::optional<SimulatedStep> step = simulateStep(plan);
  return {{"stages", plan.pipeline.stages},
          {"virtualStages", plan.pipeline.virtualStages},
          {"microbatches", plan.pipeline.microbatches},
          {"splitsBackward", plan.pipeline.splitsBackward()},
          {"peakBytes", plan.stagePeakBytes},
          {"bubbleSeconds", plan.bubbleSeconds},
          {"layers", layersOfStages(plan)},
          {"schedule", step ? scheduleData(*step) : Json()}};
}

}  // namespace

std::string pageData(const Plan& plan, const std::string& title) {
  const References references(plan);
  const auto op = [&](const PlannedOp& planned) { return opData(planned, references); };
  const auto collective = [&](const PlannedCollective& planned) -> Json {
    return {{"kind", nameOf(planned.kind)}, {"groupSize", planned.groupSize},
            {"bytes", planned.bytes},       {"count", planned.count},
            {"seconds", planned.seconds},   {"first", references.value(planned.first)}};
  };
  Json dims = Json::array();
  for (const auto& [name, size] : plan.dims) dims.push_back(Json::array({printable(name), size}));

  const Json data = {
      {"title", printable(title)},
      {"mesh", plan.mesh.sizes},
      {"devices", plan.knowsDevices ? Json(plan.devices()) : Json()},
      {"hasCosts", plan.hasCosts()},
      {"cluster", plan.hasCluster() ? Json(printable(plan.cluster.name)) : Json()},
      {"memoryLimit", memoryLimitOf(plan)},
      {"workspaceBytes", plan.cluster.workspaceBytes},
      {"dims", dims},
      {"dtype", nameOf(plan.dtype)},
      {"training", plan.training ? trainingData(*plan.training) : Json()},
      {"generates", plan.generation.has_value()},
      {"pipeline", plan.pipeline.stages > 1 ? pipelineData(plan) : Json()},
      {"layout", layoutData(plan)},
      {"tokensPerSecond", tokensPerSecond(plan).value_or(0)},
      {"mfu", flopsUtilization(plan)},
      {"ops", listOf(plan.ops, op)},
      {"inputs", listOf(plan.inputs, tensorData)},
      {"parameters", listOf(plan.parameters, tensorData)},
      {"outputs", listOf(plan.outputs, tensorData)},
      {"collectives", listOf(plan.collectives, collective)},
      {"cost", costData({plan.stepSeconds, plan.communicationSeconds, plan.peakBytes})},
      {"updateSeconds", plan.updateSeconds},
      {"dataParallel", plan.dataParallel ? costData(*plan.dataParallel) : Json()},
      {"tensorParallel", plan.tensorParallel ? costData(*plan.tensorParallel) : Json()},
      {"notes", listOf(plan.notes, printable)}};
  return data.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace partita::report
