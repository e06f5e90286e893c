#include <algorithm>

#include "strategy/formats/checkpoint_jobs.h"
#include "strategy/formats/json_form.h"
#include "strategy/formats/json_text.h"
#include "strategy/formats/names.h"
#include "strategy/formats/option_fields.h"
#include "strategy/formats/placement.h"

namespace partita {
namespace {

void addIfKnown(JsonFields& fields, const char* key, auto number) {
  if (number != 0) fields.add(key, number);
}

JsonText toJson(const Cluster& cluster) {
  if (std::ranges::count(clusterPresets(), cluster) > 0) return toJsonText(cluster.name);
  std::vector<JsonText> links;
  links.reserve(cluster.links.size());
  for (const Link& link : cluster.links) {
    JsonFields fields;
    fields.add("name", link.name).add("devices", link.devices);
    fields.add("latency_seconds", link.latencySeconds).add("hop_seconds", link.hopSeconds);
    fields.add("bytes_per_second", link.bytesPerSecond);
    addIfKnown(fields, "all_reduce_bytes_per_second", link.allReduceBytesPerSecond);
    links.push_back(fields.onOneLine());
  }
  JsonFields fields;
  fields.add("name", cluster.name).add("cuda_arch", cluster.cudaArch);
  fields.add("memory_bytes", cluster.memoryBytes).add("workspace_bytes", cluster.workspaceBytes);
  fields.add("f32_flops_per_second", cluster.f32FlopsPerSecond);
  fields.add("half_flops_per_second", cluster.halfFlopsPerSecond);
  fields.add("memory_bytes_per_second", cluster.memoryBytesPerSecond);
  fields.add("launch_seconds", cluster.launchSeconds);
  addIfKnown(fields, "devices", cluster.devices);
  addIfKnown(fields, "multiprocessors", cluster.multiprocessors);
  addIfKnown(fields, "attention_flops_per_second", cluster.attentionFlopsPerSecond);
  addIfKnown(fields, "peak_f32_flops_per_second", cluster.peakF32FlopsPerSecond);
  addIfKnown(fields, "peak_half_flops_per_second", cluster.peakHalfFlopsPerSecond);
  addIfKnown(fields, "fp8_flops_per_second", cluster.fp8FlopsPerSecond);
  return fields.add("links", listOnLines(links, 2)).onLines(1);
}

void addJob(const Plan& plan, JsonFields& root) {
  const OptionWords words = recordedOptions(plan);
  writeOptions(words, Topic::Plan, root);
  JsonFields training, generation;
  writeOptions(words, Topic::Training, training);
  writeOptions(words, Topic::Generation, generation);
  if (plan.training) {
    root.add("training", training.add("microbatches", plan.training->microbatches).onLines(1));
  }
  if (plan.generation) root.add("generation", generation.onOneLine());
}

JsonText pipelineOf(const Plan& plan) {
  JsonFields fields;
  fields.add("stages", plan.pipeline.stages).add("virtual_stages", plan.pipeline.virtualStages);
  if (!plan.training) fields.add("microbatches", plan.pipeline.microbatches);
  if (recordsSchedule(plan)) fields.add("schedule", nameOf(plan.pipeline.schedule));
  return fields.onOneLine();
}

JsonText toJson(const PlannedOp& op) {
  JsonFields fields;
  fields.add("name", op.name).add("strategy", op.tuples).add("source", nameOf(op.chosenBy));
  if (!op.kind.empty()) fields.add("kind", op.kind);
  if (op.block) fields.add("layer", *op.block);
  if (op.chunk) fields.add("chunk", *op.chunk);
  if (!op.parameters.empty()) fields.add("parameters", op.parameters);
  if (hasAxes(op)) {
    JsonFields placement;
    placement.add("for", toString(op.tuples)).add("factors", op.factors).add("sizes", op.sizes);
    if (!op.experts.empty()) placement.add("experts", op.experts);
    fields.add("placement", placement.add("axes", op.axes).add("held", op.held.dims).onOneLine());
  }
  return fields.onOneLine();
}

JsonText toJson(const std::vector<PlannedTensor>& tensors, std::vector<std::string>& omitted) {
  std::vector<JsonText> lines;
  for (const PlannedTensor& tensor : tensors) {
    if (!hasAxes(tensor)) {
      if (!tensor.slices.empty()) omitted.push_back(tensor.name);
      continue;
    }
    JsonFields fields;
    fields.add("name", tensor.name);
    if (!tensor.shape.empty()) fields.add("shape", tensor.shape);
    if (tensor.factors != tensor.shape) fields.add("factors", tensor.factors);
    fields.add("axes", tensor.layout.dims);
    if (tensor.isTrained) fields.add("optimizer_axes", tensor.optimizerLayout.dims);
    if (!tensor.stages.empty()) fields.add("stages", tensor.stages);
    lines.push_back(fields.onOneLine());
  }
  return listOnLines(lines, 2);
}

}  // namespace

std::string toJsonForm(const Plan& plan, std::vector<std::string>& notes) {
  JsonFields root;
  root.add("format", kJsonFormName);
  root.add("version", oldestVersionFor(plan));
  if (plan.knowsDevices) root.add("devices", plan.devices());
  if (plan.hasCluster()) root.add("cluster", toJson(plan.cluster));
  JsonFields dims;
  for (const auto& [name, size] : plan.dims) dims.add(name, size);
  root.add("dims", dims.onOneLine());
  addJob(plan, root);
  if (recordsPipeline(plan)) root.add("pipeline", pipelineOf(plan));

  std::vector<JsonText> ops;
  ops.reserve(plan.ops.size());
  for (const PlannedOp& op : plan.ops) ops.push_back(toJson(op));
  root.add("ops", listOnLines(ops, 1));

  std::vector<std::string> omitted;
  if (plan.knowsDevices) {
    JsonFields placement;
    placement.add("mesh", plan.mesh.sizes);
    if (plan.training && plan.training->zero) placement.add("for_zero", *plan.training->zero);
    if (plan.pipeline.chunks() > 1) placement.add("for_chunks", plan.pipeline.chunks());
    placement.add("inputs", toJson(plan.inputs, omitted));
    placement.add("parameters", toJson(plan.parameters, omitted));
    root.add("placement", placement.onLines(1));
  } else {
    for (const PlannedTensor& tensor : plan.parameters) omitted.push_back(tensor.name);
  }
  noteNames(notes, "Layouts left out, as they lie on no common mesh", omitted);
  return root.onLines(0).text + "\n";
}

}  // namespace partita
