#include <numeric>

#include "nlohmann/json.hpp"

#include "tools/partita/print.h"

namespace partita::cli {
namespace {

using Json = nlohmann::ordered_json;

Json toJson(const PlannedOp& op) {
  return {{"name", op.name},
          {"strategy", op.tuples},
          {"source", nameOf(op.source)},
          {"kind", op.kind},
          {"layer", op.block ? Json(*op.block) : Json()},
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

Json toJson(const TrainingJob& job) {
  return {{"loss", nameOf(job.loss)},
          {"loss_output", job.lossOutput.empty() ? Json() : Json(job.lossOutput)},
          {"optimizer", nameOf(job.optimizer)},
          {"freeze", job.frozen},
          {"dropout", job.dropout ? Json(*job.dropout) : Json()},
          {"zero", job.zero.value_or(0)},
          {"recompute", nameOf(job.recompute.value_or(Recompute::None))}};
}

template <class Item>
Json toJson(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(toJson(item));
  return list;
}

Json oneStage(int64_t layerCount, int64_t microbatches) {
  std::vector<int64_t> layers(layerCount);
  std::iota(layers.begin(), layers.end(), 0);
  const Json chunk = {{"stage", 0}, {"layers", layers}};
  return {{"stages", 1},
          {"virtual_stages", 1},
          {"microbatches", microbatches},
          {"chunks", Json::array({chunk})}};
}

}  // namespace

void printJson(std::ostream& out, const Plan& plan) {
  Json json = {
      {"devices", plan.devices()},
      {"cluster", plan.cluster.name},
      {"dtype", nameOf(plan.dtype)},
      {"dims", plan.dims},
      {"ops", toJson(plan.ops)},
      {"parameters", toJson(plan.parameters)},
      {"inputs", toJson(plan.inputs)},
      {"outputs", toJson(plan.outputs)},
      {"collectives", toJson(plan.collectives)},
      {"pipeline", oneStage(plan.blockCount, plan.training ? plan.training->microbatches : 1)},
      {"step_seconds", plan.stepSeconds},
      {"communication_seconds", plan.communicationSeconds},
      {"peak_bytes", plan.peakBytes.total()},
      {"memory", toJson(plan.peakBytes)}};
  if (plan.training) json["training"] = toJson(*plan.training);
  if (plan.search) {
    json["search"] = {{"lower_bound_seconds", plan.search->lowerBoundSeconds},
                      {"seconds", plan.search->seconds}};
  }
  out << json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << '\n';
}

}  // namespace partita::cli
