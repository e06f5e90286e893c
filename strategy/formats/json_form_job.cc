#include "strategy/formats/json_form_job.h"

#include "base/support/error.h"
#include "strategy/formats/checkpoint_jobs.h"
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
                    "peak_f32_flops_per_second", "peak_half_flops_per_second"});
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
                  .peakHalfFlopsPerSecond = numberOrZero(value["peak_half_flops_per_second"])};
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

TrainingJob readTraining(const JsonValue& value) {
  value.expectKeys({"loss", "loss_output", "optimizer", "freeze", "trainable", "dropout",
                    "microbatches", "zero", "recompute"});
  TrainingJob job{.loss = value.at("loss").choice({Loss::Mse, Loss::CrossEntropy, Loss::CausalLm}),
                  .frozen = value["freeze"].texts(),
                  .trainable = value["trainable"].texts()};
  if (const JsonValue output = value["loss_output"]) job.lossOutput = output.text();
  if (const JsonValue optimizer = value["optimizer"]) {
    job.optimizer = optimizer.choice({Optimizer::Sgd, Optimizer::AdamW, Optimizer::None});
  }
  if (const JsonValue rate = value["dropout"]) {
    job.dropout = rate.number();
    if (*job.dropout < 0 || *job.dropout >= 1) rate.refuseValue("a rate from 0 to below 1");
  }
  if (const JsonValue count = value["microbatches"]) job.microbatches = count.integer(1, kMostInt);
  if (const JsonValue zero = value["zero"]) job.zero = zero.integer(0, kLastZero);
  if (const JsonValue recompute = value["recompute"]) {
    job.recompute = recompute.choice({Recompute::None, Recompute::Selective, Recompute::Full});
  }
  return job;
}

GenerationJob readGeneration(const JsonValue& value) {
  GenerationJob job;
  std::vector<std::string> keys;
  for (const auto& [key, member] : kGenerationLimits) keys.emplace_back(key);
  value.expectKeys(keys);
  for (const auto& [key, member] : kGenerationLimits) {
    if (const JsonValue limit = value[key]) job.*member = limit.integer(1, kMostSize);
  }
  return job;
}

Pipeline readPipeline(const JsonValue& value, const std::optional<TrainingJob>& training) {
  value.expectKeys({"stages", "virtual_stages", "microbatches"});
  Pipeline pipeline{.stages = countOr(1, value["stages"], kMaxDevices)};
  pipeline.virtualStages = countOr(1, value["virtual_stages"], mostVirtualStages(pipeline.stages));
  pipeline.microbatches = countOr(1, value["microbatches"], kMostInt);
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
  Plan plan;
  if (const JsonValue cluster = root["cluster"]) plan.cluster = readCluster(cluster);
  for (const auto& [name, size] : root["dims"].members()) {
    plan.dims[name] = size.integer(1, kMostSize);
  }
  if (const JsonValue dtype = root["dtype"]) {
    plan.dtype = dtype.choice({DType::F32, DType::BF16, DType::F16});
  }
  if (const JsonValue training = root["training"]) plan.training = readTraining(training);
  if (const JsonValue generation = root["generation"]) plan.generation = readGeneration(generation);
  if (plan.training && plan.generation) refuse("it has both training and generation; remove one");
  plan.pipeline = readPipeline(root["pipeline"], plan.training);
  return plan;
}

}  // namespace partita::json_form
