#include <unordered_map>

#include "strategy/formats/checkpoint_jobs.h"
#include "strategy/formats/checkpoint_message.h"
#include "strategy/formats/option_fields.h"

namespace partita {
namespace {

using google::protobuf::RepeatedField;
using google::protobuf::RepeatedPtrField;

template <class Number>
void write(const std::vector<Number>& numbers, RepeatedField<Number>* out) {
  out->Add(numbers.begin(), numbers.end());
}

void write(const std::vector<Axes>& axes, RepeatedPtrField<checkpoint::Axes>* out) {
  for (const Axes& some : axes) write(some, out->Add()->mutable_axes());
}

void write(const Tuples& tuples, RepeatedPtrField<checkpoint::Tuple>* out) {
  for (const Shape& tuple : tuples) write(tuple, out->Add()->mutable_counts());
}

void write(const std::vector<Transfer>& transfers, RepeatedPtrField<checkpoint::Transfer>* out) {
  for (const Transfer& transfer : transfers) {
    checkpoint::Transfer* added = out->Add();
    added->set_kind(nameOf(transfer.kind));
    added->set_phase(nameOf(transfer.phase));
    added->set_group_size(transfer.groupSize);
    added->set_size_bytes(transfer.bytes);
    added->set_seconds(transfer.seconds);
  }
}

void writeJob(const Plan& plan, checkpoint::Plan& out) {
  const OptionWords words = recordedOptions(plan);
  writeOptions(words, Topic::Plan, out);
  if (plan.generation) writeOptions(words, Topic::Generation, *out.mutable_generation());
  if (!plan.training) return;
  writeOptions(words, Topic::Training, *out.mutable_training());
  out.mutable_training()->set_microbatches(plan.training->microbatches);
}

void writePipeline(const Plan& plan, checkpoint::Pipeline* out) {
  out->set_stages(plan.pipeline.stages);
  out->set_virtual_stages(plan.pipeline.virtualStages);
  if (!plan.training) out->set_microbatches(plan.pipeline.microbatches);
  if (recordsSchedule(plan)) out->set_schedule(nameOf(plan.pipeline.schedule));
}

void write(const Cluster& cluster, checkpoint::Cluster* out) {
  out->set_name(cluster.name);
  out->set_cuda_arch(cluster.cudaArch);
  out->set_memory_bytes(cluster.memoryBytes);
  out->set_f32_flops_per_second(cluster.f32FlopsPerSecond);
  out->set_half_flops_per_second(cluster.halfFlopsPerSecond);
  out->set_memory_bytes_per_second(cluster.memoryBytesPerSecond);
  out->set_launch_seconds(cluster.launchSeconds);
  out->set_workspace_bytes(cluster.workspaceBytes);
  out->set_devices(cluster.devices);
  out->set_multiprocessors(cluster.multiprocessors);
  out->set_attention_flops_per_second(cluster.attentionFlopsPerSecond);
  out->set_peak_f32_flops_per_second(cluster.peakF32FlopsPerSecond);
  out->set_peak_half_flops_per_second(cluster.peakHalfFlopsPerSecond);
  out->set_fp8_flops_per_second(cluster.fp8FlopsPerSecond);
  for (const Link& link : cluster.links) {
    checkpoint::Link* added = out->add_links();
    added->set_name(link.name);
    added->set_devices(link.devices);
    added->set_latency_seconds(link.latencySeconds);
    added->set_hop_seconds(link.hopSeconds);
    added->set_bytes_per_second(link.bytesPerSecond);
    added->set_all_reduce_bytes_per_second(link.allReduceBytesPerSecond);
  }
}

checkpoint::Chooser chooserOf(Source source) {
  constexpr checkpoint::Chooser kChoosers[] = {
      checkpoint::CHOOSER_USER, checkpoint::CHOOSER_CHECKPOINT, checkpoint::CHOOSER_SEARCH,
      checkpoint::CHOOSER_DEFAULT};
  return kChoosers[static_cast<int>(source)];
}

void write(const PlannedOp& op, checkpoint::Op* out) {
  out->set_name(op.name);
  out->set_kind(op.kind);
  if (op.block) out->set_block(*op.block);
  if (op.chunk) out->set_chunk(*op.chunk);
  for (const std::string& parameter : op.parameters) out->add_parameters(parameter);
  write(op.tuples, out->mutable_tuples());
  out->set_chosen_by(chooserOf(op.chosenBy));
  out->set_factors(op.factors);
  out->set_experts(op.experts);
  write(op.sizes, out->mutable_sizes());
  write(op.axes, out->mutable_axes());
  write(op.held.dims, out->mutable_held());
  out->set_seconds(op.seconds);
  out->set_reshard_seconds(op.reshardSeconds);
  out->set_live_bytes(op.liveBytes);
  out->set_backward_live_bytes(op.backwardLiveBytes);
}

checkpoint::OpDetail detailOf(const PlannedOp& op) {
  checkpoint::OpDetail detail;
  detail.set_backward_seconds(op.backwardSeconds);
  detail.set_result_bytes(op.resultBytes);
  detail.set_saved(op.isSaved);
  write(op.transfers, detail.mutable_transfers());
  for (const RunnerUp& runnerUp : op.runnersUp) {
    checkpoint::RunnerUp* added = detail.add_runners_up();
    write(runnerUp.tuples, added->mutable_tuples());
    added->set_extra_seconds(runnerUp.extraSeconds);
    added->set_extra_bytes(runnerUp.extraBytes);
  }
  return detail;
}

void writeOps(const Plan& plan, checkpoint::Plan& out) {
  // Ops count up from 0, and tensors down from -1.
  std::unordered_map<std::string_view, int64_t> places;
  int64_t tensors = 0;
  for (const PlannedTensor& input : plan.inputs) places[input.name] = -++tensors;
  for (const PlannedTensor& parameter : plan.parameters) places[parameter.name] = -++tensors;
  std::unordered_map<std::string, uint32_t> details;
  for (const PlannedOp& op : plan.ops) {
    const int64_t place = out.ops_size();
    checkpoint::Op* added = out.add_ops();
    write(op, added);
    for (const std::string& name : op.reads) {
      const auto found = name.empty() ? places.end() : places.find(name);
      if (found == places.end()) {
        added->add_reads(0);
      } else {
        added->add_reads(found->second < 0 ? found->second : place - found->second);
      }
    }
    places[op.name] = place;
    checkpoint::OpDetail detail = detailOf(op);
    const auto [known, isNew] = details.try_emplace(detail.SerializeAsString(), details.size());
    if (isNew) *out.mutable_prediction()->add_details() = std::move(detail);
    added->set_detail(known->second);
  }
}

void write(const PlannedTensor& tensor, checkpoint::Tensor* out) {
  out->set_name(tensor.name);
  write(tensor.shape, out->mutable_shape());
  write(tensor.slices, out->mutable_slices());
  write(tensor.factors, out->mutable_factors());
  write(tensor.layout.dims, out->mutable_layout());
  out->set_local_bytes(tensor.bytes);
  write(tensor.transfers, out->mutable_transfers());
  write(tensor.stages, out->mutable_stages());
  if (!tensor.isTrained) return;
  checkpoint::TrainedState* state = out->mutable_trained();
  write(tensor.optimizerSlices, state->mutable_slices());
  write(tensor.optimizerLayout.dims, state->mutable_layout());
  state->set_gradient_bytes(tensor.gradientBytes);
  state->set_optimizer_bytes(tensor.optimizerBytes);
}

// For a plan and its prediction, or a recipe's cost and its message.
template <class Costs, class Message>
void writeCosts(const Costs& costs, Message* out) {
  out->set_step_seconds(costs.stepSeconds);
  out->set_communication_seconds(costs.communicationSeconds);
  out->set_weight_bytes(costs.peakBytes.weights);
  out->set_activation_bytes(costs.peakBytes.activations);
  out->set_staging_bytes(costs.peakBytes.staging);
  out->set_gradient_bytes(costs.peakBytes.gradients);
  out->set_optimizer_bytes(costs.peakBytes.optimizerState);
}

void writePrediction(const Plan& plan, checkpoint::Prediction* out) {
  writeCosts(plan, out);
  out->set_update_seconds(plan.updateSeconds);
  out->set_memory_limit_bytes(plan.memoryLimit.value_or(0));
  if (plan.dataParallel) writeCosts(*plan.dataParallel, out->mutable_data_parallel());
  if (plan.tensorParallel) writeCosts(*plan.tensorParallel, out->mutable_tensor_parallel());
  for (const PlannedCollective& collective : plan.collectives) {
    checkpoint::Collective* added = out->add_collectives();
    added->set_kind(nameOf(collective.kind));
    added->set_group_size(collective.groupSize);
    added->set_size_bytes(collective.bytes);
    added->set_count(collective.count);
    added->set_seconds(collective.seconds);
    added->set_first(collective.first);
  }
  out->set_bubble_seconds(plan.bubbleSeconds);
  write(plan.stagePeakBytes, out->mutable_stage_peak_bytes());
  out->set_model_flops(plan.modelFlops);
  out->set_tokens(plan.tokens);
  for (const PlannedChunk& chunk : plan.chunks) {
    checkpoint::Chunk* added = out->add_chunks();
    added->set_forward_seconds(chunk.forwardSeconds);
    added->set_backward_seconds(chunk.backwardSeconds);
    added->set_send_seconds(chunk.sendSeconds);
    added->set_weight_seconds(chunk.weightSeconds);
  }
}

}  // namespace

checkpoint::Plan toMessage(const Plan& plan) {
  checkpoint::Plan out;
  write(plan.mesh.sizes, out.mutable_mesh());
  out.set_unknown_devices(!plan.knowsDevices);
  if (plan.hasCluster()) write(plan.cluster, out.mutable_cluster());
  for (const auto& [name, size] : plan.dims) {
    checkpoint::Dimension* added = out.add_dims();
    added->set_name(name);
    added->set_size(size);
  }
  writeJob(plan, out);
  if (recordsPipeline(plan)) writePipeline(plan, out.mutable_pipeline());
  writeOps(plan, out);
  for (const PlannedTensor& tensor : plan.inputs) write(tensor, out.add_inputs());
  for (const PlannedTensor& tensor : plan.parameters) write(tensor, out.add_parameters());
  for (const PlannedTensor& tensor : plan.outputs) write(tensor, out.add_outputs());
  out.set_block_count(plan.blockCount);
  writePrediction(plan, out.mutable_prediction());
  return out;
}

}  // namespace partita
