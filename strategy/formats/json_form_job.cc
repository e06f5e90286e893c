#include "strategy/formats/json_form_job.h"

#include "base/support/error.h"
#include "strategy/formats/checkpoint_jobs.h"
#include "strategy/formats/option_fields.h"
#include "strategy/plan/mesh.h"

namespace partita::json_form {
namespace {

double numberOrZero(const JsonValue& value) { return value ? value.number() : 0; }
int64_t countOr(int64_t fallback, const JsonValue& value, int64_t most) {
  return value ? value.integer(fallback, most) : fallback;
}

Cluster readCluster(const JsonValue& value) {
  if (value.isText()) {
    std::string names;
    for (const Cluster& preset : clusterPresets()) {
      if (preset.name == value.text()) return preset;
      names += (names.empty() ? "one of " : ", ") + preset.name;
    }
    value.refuseValue(names);
  }
  value.expectKeys({"name", "cuda_arch", "memory_bytes", "workspace_bytes", "f32_flops_per_second",
                    "half_flops_per_second", "memory_bytes_per_second", "launch_seconds", "links",
                    "devices", "multiprocessors", "attention_flops_per_second",
                    "peak_f32_flops_per_second", "peak_half_flops_per_second",
                    "fp8_flops_per_second"});
  Cluster cluster{.name = value.at("name").text(),
                  .cudaArch = static_cast<int>(value.at("cuda_arch").integer(0, kMostInt)),
                  .memoryBytes = value.at("memory_bytes").integer(1, kMostSize),
                  .f32FlopsPerSecond = value.at("f32_flops_per_second").number(),
                  .halfFlopsPerSecond = value.at("half_flops_per_second").number(),
                  .memoryBytesPerSecond = value.at("memory_bytes_per_second").number(),
                  .launchSeconds = value.at("launch_seconds").number(),
                  .workspaceBytes = value.at("workspace_bytes").integer(0, kMostSize),
                  .devices = countOr(0, value["devices"], kMaxDevices),
                  .multiprocessors = countOr(0, value["multiprocessors"], kMostInt),
                  .attentionFlopsPerSecond = numberOrZero(value["attention_flops_per_second"]),
                  .peakF32FlopsPerSecond = numberOrZero(value["peak_f32_flops_per_second"]),
                  .peakHalfFlopsPerSecond = numberOrZero(value["peak_half_flops_per_second"]),
                  .fp8FlopsPerSecond = numberOrZero(value["fp8_flops_per_second"])};
  for (const JsonValue& link : value.at("links").items()) {
    link.expectKeys({"name", "devices", "latency_seconds", "hop_seconds", "bytes_per_second",
                     "all_reduce_bytes_per_second"});
    cluster.links.push_back({link.at("name").text(), link.at("devices").integer(0, kMaxDevices),
                             link.at("latency_seconds").number(), link.at("hop_seconds").number(),
                             link.at("bytes_per_second").number(),
                             numberOrZero(link["all_reduce_bytes_per_second"])});
  }
  if (const std::string fault = findFault(cluster); !fault.empty()) {
    refuse("the cluster is unusable: ", fault);
  }
  return cluster;
}

Pipeline readPipeline(const JsonValue& value, const std::optional<TrainingJob>& training) {
  value.expectKeys({"stages", "virtual_stages", "microbatches", "schedule"});
  Pipeline pipeline{.stages = countOr(1, value["stages"], kMaxDevices)};
  pipeline.virtualStages = countOr(1, value["virtual_stages"], mostVirtualStages(pipeline.stages));
  pipeline.microbatches = countOr(1, value["microbatches"], kMostInt);
  if (const JsonValue name = value["schedule"]) {
    pipeline.schedule = scheduleNamed(name.text(), pipeline.stages > 1 && training);
  }
  if (!training) return pipeline;
  if (value["microbatches"] && pipeline.microbatches != training->microbatches) {
    value["microbatches"].refuseValue(
        concat(training->microbatches, " as training.microbatches is, or absent"));
  }
  pipeline.microbatches = training->microbatches;
  return pipeline;
}

}  // namespace

Plan readJob(const JsonValue& root) {
  OptionWords words;
  if (root["training"]) words["--train"] = {"true"};
  if (root["generation"]) words["--generate"] = {"true"};
  readOptions(root, Topic::Plan,
              {"format", "version", "devices", "cluster", "dims", "training", "generation",
               "pipeline", "ops", "placement"},
              words);
  readOptions(root["training"], Topic::Training, {"microbatches"}, words);
  readOptions(root["generation"], Topic::Generation, {}, words);
  Plan plan;
  restoreOptions(words, plan);
  if (plan.training) {
    plan.training->microbatches = countOr(1, root["training"]["microbatches"], kMostInt);
  }
  if (const JsonValue cluster = root["cluster"]) plan.cluster = readCluster(cluster);
  for (const auto& [name, size] : root["dims"].members()) {
    plan.dims[name] = size.integer(1, kMostSize);
  }
  plan.pipeline = readPipeline(root["pipeline"], plan.training);
  return plan;
}

}  // namespace partita::json_form
