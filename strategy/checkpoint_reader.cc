#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "strategy/checkpoint_message.h"
#include "strategy/mesh.h"

namespace partita {
namespace {

using google::protobuf::RepeatedField;
using google::protobuf::RepeatedPtrField;

Shape readPositive(const RepeatedField<int64_t>& numbers, const std::string& owner) {
  for (int64_t number : numbers) {
    if (number < 1) refuse(printable(owner), " has a size or a count of ", number);
  }
  return {numbers.begin(), numbers.end()};
}

std::vector<Axes> readAxes(const RepeatedPtrField<checkpoint::Axes>& lists, const Mesh& mesh,
                           const std::string& owner) {
  std::vector<Axes> axes;
  for (const checkpoint::Axes& list : lists)
    axes.emplace_back(list.axes().begin(), list.axes().end());
  if (!areDistinctAxes(mesh, axes)) {
    refuse(printable(owner), " uses an axis twice, or one that the mesh lacks");
  }
  return axes;
}

Mesh readMesh(const checkpoint::Plan& message) {
  Mesh mesh;
  for (int64_t size : readPositive(message.mesh(), "the mesh")) {
    if (size > kMaxDevices / mesh.deviceCount()) refuse("the mesh has too many devices");
    if (primeFactorsOf(size).size() != 1) refuse("the mesh has an axis of ", size, ", no prime");
    mesh.sizes.push_back(size);
  }
  return mesh;
}

Cluster readCluster(const checkpoint::Cluster& message) {
  Cluster cluster{message.name(),
                  message.cuda_arch(),
                  message.memory_bytes(),
                  message.f32_flops_per_second(),
                  message.half_flops_per_second(),
                  message.memory_bytes_per_second(),
                  message.launch_seconds()};
  cluster.workspaceBytes = message.workspace_bytes();
  for (const checkpoint::Link& link : message.links()) {
    cluster.links.push_back({link.name(), link.devices(), link.latency_seconds(),
                             link.hop_seconds(), link.bytes_per_second()});
  }
  const std::string fault = findFault(cluster);
  if (!fault.empty()) refuse("the cluster is unusable: ", fault);
  return cluster;
}

template <class Enum>
Enum readName(const std::string& name, std::initializer_list<Enum> known, const char* what) {
  for (Enum value : known) {
    if (name == nameOf(value)) return value;
  }
  refuse("\"", printable(name), "\" is no ", what);
}

Source readChooser(checkpoint::Chooser chooser) {
  switch (chooser) {
    case checkpoint::CHOOSER_USER:
      return Source::User;
    case checkpoint::CHOOSER_SEARCH:
      return Source::Search;
    case checkpoint::CHOOSER_DEFAULT:
      return Source::Default;
    default:
      return Source::Checkpoint;
  }
}

PlannedOp readOp(const checkpoint::Op& message, const Mesh& mesh) {
  PlannedOp op{.name = message.name(), .kind = message.kind()};
  if (message.has_block()) op.block = message.block();
  op.parameters.assign(message.parameters().begin(), message.parameters().end());
  for (const checkpoint::Tuple& tuple : message.tuples()) {
    op.tuples.push_back(readPositive(tuple.counts(), op.name));
  }
  op.source = op.chosenBy = readChooser(message.chosen_by());
  op.factors = message.factors();
  op.sizes = readPositive(message.sizes(), op.name);
  op.axes = readAxes(message.axes(), mesh, op.name);
  op.held.dims = readAxes(message.held(), mesh, op.name);
  if (op.axes.size() != op.sizes.size()) {
    refuse(printable(op.name), " has axes for ", op.axes.size(), " of ", op.sizes.size(),
           " factors");
  }
  op.seconds = message.seconds();
  op.reshardSeconds = message.reshard_seconds();
  return op;
}

std::vector<PlannedTensor> readTensors(const RepeatedPtrField<checkpoint::Tensor>& messages,
                                       const Mesh& mesh) {
  std::vector<PlannedTensor> tensors;
  for (const checkpoint::Tensor& message : messages) {
    const std::string& name = message.name();
    if (message.slices_size() != message.shape_size() ||
        message.layout_size() != message.factors_size()) {
      refuse("the layout of ", printable(name), " does not suit its shape");
    }
    tensors.push_back({name,
                       readPositive(message.shape(), name),
                       readPositive(message.slices(), name),
                       readPositive(message.factors(), name),
                       {readAxes(message.layout(), mesh, name)},
                       message.local_bytes()});
  }
  return tensors;
}

void readPrediction(const checkpoint::Prediction& message, Plan& plan) {
  using enum ReshardKind;
  plan.stepSeconds = message.step_seconds();
  plan.communicationSeconds = message.communication_seconds();
  plan.peakBytes = {message.weight_bytes(), message.activation_bytes(), message.staging_bytes()};
  for (const checkpoint::Collective& collective : message.collectives()) {
    plan.collectives.push_back(
        {readName(collective.kind(), {AllReduce, AllGather, ReduceScatter, AllToAll, Permute},
                  "collective"),
         collective.group_size(), collective.size_bytes(), collective.count(), collective.seconds(),
         collective.first()});
  }
}

}  // namespace

Plan fromMessage(const checkpoint::Plan& message) {
  Plan plan{.mesh = readMesh(message), .cluster = readCluster(message.cluster())};
  for (const checkpoint::Dimension& dim : message.dims()) {
    if (dim.size() < 1) refuse("the dimension ", printable(dim.name()), " is ", dim.size());
    plan.dims[dim.name()] = dim.size();
  }
  plan.dtype = readName(message.dtype(), {DType::F32, DType::BF16, DType::F16}, "compute type");
  std::set<std::string_view> names;
  for (const checkpoint::Op& op : message.ops()) {
    if (!names.insert(op.name()).second) refuse("two ops are named ", printable(op.name()));
    plan.ops.push_back(readOp(op, plan.mesh));
  }
  plan.inputs = readTensors(message.inputs(), plan.mesh);
  plan.parameters = readTensors(message.parameters(), plan.mesh);
  plan.outputs = readTensors(message.outputs(), plan.mesh);
  plan.blockCount = message.block_count();
  readPrediction(message.prediction(), plan);
  return plan;
}

}  // namespace partita
