#include "strategy/checkpoint_message.h"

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

void write(const Cluster& cluster, checkpoint::Cluster* out) {
  out->set_name(cluster.name);
  out->set_cuda_arch(cluster.cudaArch);
  out->set_memory_bytes(cluster.memoryBytes);
  out->set_f32_flops_per_second(cluster.f32FlopsPerSecond);
  out->set_half_flops_per_second(cluster.halfFlopsPerSecond);
  out->set_memory_bytes_per_second(cluster.memoryBytesPerSecond);
  out->set_launch_seconds(cluster.launchSeconds);
  out->set_workspace_bytes(cluster.workspaceBytes);
  for (const Link& link : cluster.links) {
    checkpoint::Link* added = out->add_links();
    added->set_name(link.name);
    added->set_devices(link.devices);
    added->set_latency_seconds(link.latencySeconds);
    added->set_hop_seconds(link.hopSeconds);
    added->set_bytes_per_second(link.bytesPerSecond);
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
  for (const std::string& parameter : op.parameters) out->add_parameters(parameter);
  for (const Shape& tuple : op.tuples) write(tuple, out->add_tuples()->mutable_counts());
  out->set_chosen_by(chooserOf(op.chosenBy));
  out->set_factors(op.factors);
  write(op.sizes, out->mutable_sizes());
  write(op.axes, out->mutable_axes());
  write(op.held.dims, out->mutable_held());
  out->set_seconds(op.seconds);
  out->set_reshard_seconds(op.reshardSeconds);
}

void write(const PlannedTensor& tensor, checkpoint::Tensor* out) {
  out->set_name(tensor.name);
  write(tensor.shape, out->mutable_shape());
  write(tensor.slices, out->mutable_slices());
  write(tensor.factors, out->mutable_factors());
  write(tensor.layout.dims, out->mutable_layout());
  out->set_local_bytes(tensor.bytes);
}

void writePrediction(const Plan& plan, checkpoint::Prediction* out) {
  out->set_step_seconds(plan.stepSeconds);
  out->set_communication_seconds(plan.communicationSeconds);
  out->set_weight_bytes(plan.peakBytes.weights);
  out->set_activation_bytes(plan.peakBytes.activations);
  out->set_staging_bytes(plan.peakBytes.staging);
  for (const PlannedCollective& collective : plan.collectives) {
    checkpoint::Collective* added = out->add_collectives();
    added->set_kind(nameOf(collective.kind));
    added->set_group_size(collective.groupSize);
    added->set_size_bytes(collective.bytes);
    added->set_count(collective.count);
    added->set_seconds(collective.seconds);
    added->set_first(collective.first);
  }
}

}  // namespace

checkpoint::Plan toMessage(const Plan& plan) {
  checkpoint::Plan out;
  write(plan.mesh.sizes, out.mutable_mesh());
  write(plan.cluster, out.mutable_cluster());
  for (const auto& [name, size] : plan.dims) {
    checkpoint::Dimension* added = out.add_dims();
    added->set_name(name);
    added->set_size(size);
  }
  out.set_dtype(nameOf(plan.dtype));
  for (const PlannedOp& op : plan.ops) write(op, out.add_ops());
  for (const PlannedTensor& tensor : plan.inputs) write(tensor, out.add_inputs());
  for (const PlannedTensor& tensor : plan.parameters) write(tensor, out.add_parameters());
  for (const PlannedTensor& tensor : plan.outputs) write(tensor, out.add_outputs());
  out.set_block_count(plan.blockCount);
  writePrediction(plan, out.mutable_prediction());
  return out;
}

}  // namespace partita
