#include "nlohmann/json.hpp"

#include "strategy/options/recorded.h"
#include "strategy/plan/figures.h"
#include "strategy/plan/parallelism.h"
#include "tools/partita/print.h"

namespace partita::cli {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json orNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json toJson(const PlannedOp& op) {
  return {{"name", op.name},
          {"strategy", op.tuples},
          {"source", nameOf(op.source)},
          {"kind", op.kind},
          {"layer", orNull(op.block)},
          {"chunk", orNull(op.chunk)},
          {"parameters", op.parameters},
          {"seconds", op.seconds},
          {"reshard_seconds", op.reshardSeconds}};
}

Json toJson(const PlannedTensor& tensor) {
  Json json = {{"name", tensor.name},
               {"shape", tensor.shape},
               {"slices", tensor.slices},
               {"bytes", tensor.bytes}};
  if (tensor.isTrained) json["optimizer_slices"] = tensor.optimizerSlices;
  if (!tensor.stages.empty()) json["stages"] = tensor.stages;
  return json;
}

Json toJson(const PlannedCollective& collective) {
  return {{"kind", nameOf(collective.kind)},
          {"group_size", collective.groupSize},
          {"bytes", collective.bytes},
          {"count", collective.count},
          {"seconds", collective.seconds}};
}

Json toJson(const MemoryUse& use) {
  return {{"weights", use.weights},
          {"gradients", use.gradients},
          {"optimizer_state", use.optimizerState},
          {"activations", use.activations},
          {"staging", use.staging}};
}

// An option that is left out is null, false or an empty list.
Json optionsIn(Topic section, const OptionWords& words) {
  Json json = Json::object();
  for (const Option* option : savedOptions(section)) {
    const ValueKind kind = option->field.kind;
    Json values = Json::array();
    if (const auto given = words.find(option->flag); given != words.end()) {
      for (const std::string& word : given->second) {
        values.push_back(kind == ValueKind::Text ? Json(word) : Json::parse(word));
      }
    }
    if (values.empty() && !option->field.isRepeatable) {
      values.push_back(kind == ValueKind::Toggle ? Json(false) : Json());
    }
    json[option->apiName()] = option->field.isRepeatable ? values : values.front();
  }
  return json;
}

// Devices that repeat each other's work hold the same weights, so they count as data parallel.
Json layoutOf(const Plan& plan) {
  const Parallelism layout = parallelismOf(plan).value_or(parallelismOfInput(plan));
  return {{"data", layout.data * layout.copies},
          {"tensor", layout.tensor},
          {"context", layout.context},
          {"pipeline", layout.pipeline},
          {"expert", layout.expert}};
}

Json toJson(const HandRecipe& recipe) {
  return {{"name", recipe.name},
          {"flags", recipe.flags},
          {"step_seconds", recipe.cost ? Json(recipe.cost->stepSeconds) : Json()},
          {"peak_bytes", recipe.cost ? Json(recipe.cost->peakBytes.total()) : Json()}};
}

template <class Item>
Json toJson(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(toJson(item));
  return list;
}

Json pipelineOf(const Plan& plan) {
  Json chunks = Json::array();
  for (const std::set<int64_t>& layers : layersOfChunks(plan)) {
    chunks.push_back({{"stage", plan.pipeline.stageOf(std::ssize(chunks))}, {"layers", layers}});
  }
  Json json = {{"stages", plan.pipeline.stages},
               {"virtual_stages", plan.pipeline.virtualStages},
               {"microbatches", plan.pipeline.microbatches},
               {"chunks", chunks}};
  if (const auto schedule = scheduleKindOf(plan)) json["schedule"] = nameOf(*schedule);
  return json;
}

Json searchOf(const Plan& plan, const SearchReport& search) {
  return {{"lower_bound_seconds", search.lowerBoundSeconds},
          {"seconds", search.seconds},
          {"ran_out_of_time", search.ranOutOfTime},
          {"gap", search.lowerBoundSeconds > 0 ? Json(gapToBound(plan, search)) : Json()},
          {"recipes", toJson(search.recipes)}};
}

}  // namespace

void printJson(std::ostream& out, const Plan& plan) {
  Json json = {{"devices", plan.devices()},
               {"cluster", plan.cluster.name},
               {"dims", plan.dims},
               {"layout", layoutOf(plan)},
               {"ops", toJson(plan.ops)},
               {"parameters", toJson(plan.parameters)},
               {"inputs", toJson(plan.inputs)},
               {"outputs", toJson(plan.outputs)},
               {"collectives", toJson(plan.collectives)},
               {"pipeline", pipelineOf(plan)},
               {"step_seconds", plan.stepSeconds},
               {"communication_seconds", plan.communicationSeconds},
               {"bubble_seconds", plan.bubbleSeconds},
               {"tokens_per_second", orNull(tokensPerSecond(plan))},
               {"mfu", flopsUtilization(plan)},
               {"peak_bytes", plan.peakBytes.total()},
               {"memory", toJson(plan.peakBytes)}};
  if (hasExperts(plan)) json["assumed_expert_load"] = assumedLoadOf(plan);
  if (const auto way = contextAttentionOf(plan)) json["context_attention"] = nameOf(*way);
  const OptionWords words = recordedOptions(plan);
  json.update(optionsIn(Topic::Plan, words));
  if (plan.training) json["training"] = optionsIn(Topic::Training, words);
  if (plan.generation) json["generation"] = optionsIn(Topic::Generation, words);
  if (plan.search) json["search"] = searchOf(plan, *plan.search);
  out << json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << '\n';
}

}  // namespace partita::cli
