#include <algorithm>
#include <set>

#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/formats/checkpoint_message.h"
#include "strategy/formats/option_fields.h"
#include "strategy/plan/mesh.h"
#include "strategy/plan/ring_axes.h"

namespace partita {
namespace {

using google::protobuf::RepeatedField;
using google::protobuf::RepeatedPtrField;

// Ops share details, so a small file could otherwise ask for any amount of memory.
constexpr size_t kMostSharedBytes = size_t{1} << 28;

Shape readPositive(const RepeatedField<int64_t>& numbers, const std::string& owner) {
  for (int64_t number : numbers) {
    if (number < 1) refuse(printable(owner), " has a size or a count of ", number);
  }
  return {numbers.begin(), numbers.end()};
}

std::vector<Axes> readAxes(const RepeatedPtrField<checkpoint::Axes>& lists, const Mesh& mesh,
                           const std::string& owner, bool mayRing = false) {
  std::vector<Axes> axes;
  for (const checkpoint::Axes& list : lists)
    axes.emplace_back(list.axes().begin(), list.axes().end());
  if (!areDistinctAxes(mesh, mayRing ? withoutRingAxes(axes) : axes)) {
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
  cluster.devices = message.devices();
  cluster.multiprocessors = message.multiprocessors();
  cluster.attentionFlopsPerSecond = message.attention_flops_per_second();
  cluster.peakF32FlopsPerSecond = message.peak_f32_flops_per_second();
  cluster.peakHalfFlopsPerSecond = message.peak_half_flops_per_second();
  cluster.fp8FlopsPerSecond = message.fp8_flops_per_second();
  for (const checkpoint::Link& link : message.links()) {
    cluster.links.push_back({link.name(), link.devices(), link.latency_seconds(),
                             link.hop_seconds(), link.bytes_per_second(),
                             link.all_reduce_bytes_per_second()});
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

ReshardKind readKind(const std::string& name) {
  using enum ReshardKind;
  return readName(name, {AllReduce, AllGather, ReduceScatter, AllToAll, Permute, Send},
                  "collective");
}

Tuples readTuples(const RepeatedPtrField<checkpoint::Tuple>& messages, const std::string& owner) {
  Tuples tuples;
  for (const checkpoint::Tuple& tuple : messages)
    tuples.push_back(readPositive(tuple.counts(), owner));
  return tuples;
}

std::vector<Transfer> readTransfers(const RepeatedPtrField<checkpoint::Transfer>& messages) {
  std::vector<Transfer> transfers;
  for (const checkpoint::Transfer& message : messages) {
    transfers.push_back(
        {readKind(message.kind()),
         readName(message.phase(), {Phase::Forward, Phase::Backward, Phase::Update}, "phase"),
         message.group_size(), message.size_bytes(), message.seconds()});
  }
  return transfers;
}

void readJob(const checkpoint::Plan& message, Plan& plan) {
  OptionWords words;
  if (message.has_training()) words["--train"] = {"true"};
  if (message.has_generation()) words["--generate"] = {"true"};
  readOptions(message, Topic::Plan, words);
  readOptions(message.training(), Topic::Training, words);
  readOptions(message.generation(), Topic::Generation, words);
  restoreOptions(words, plan);
  if (plan.training) plan.training->microbatches = message.training().microbatches();
}

PlannedOp readOp(const checkpoint::Op& message, const Mesh& mesh) {
  PlannedOp op{.name = message.name(), .kind = message.kind()};
  if (message.has_block()) op.block = message.block();
  if (message.has_chunk()) op.chunk = message.chunk();
  op.parameters.assign(message.parameters().begin(), message.parameters().end());
  op.tuples = readTuples(message.tuples(), op.name);
  op.source = op.chosenBy = readChooser(message.chosen_by());
  op.factors = message.factors();
  op.experts = message.experts();
  op.sizes = readPositive(message.sizes(), op.name);
  op.axes = readAxes(message.axes(), mesh, op.name, /*mayRing=*/op.kind == "attention");
  op.held.dims = readAxes(message.held(), mesh, op.name);
  if (op.axes.size() != op.sizes.size()) {
    refuse(printable(op.name), " has axes for ", op.axes.size(), " of ", op.sizes.size(),
           " factors");
  }
  op.seconds = message.seconds();
  op.reshardSeconds = message.reshard_seconds();
  op.liveBytes = message.live_bytes();
  op.backwardLiveBytes = message.backward_live_bytes();
  return op;
}

void readDetail(const checkpoint::OpDetail& message, PlannedOp& op) {
  op.backwardSeconds = message.backward_seconds();
  op.resultBytes = message.result_bytes();
  op.isSaved = message.saved();
  op.transfers = readTransfers(message.transfers());
  for (const checkpoint::RunnerUp& runnerUp : message.runners_up()) {
    op.runnersUp.push_back(
        {readTuples(runnerUp.tuples(), op.name), runnerUp.extra_seconds(), runnerUp.extra_bytes()});
  }
}

// For the op that comes after the plan's last so far.
std::string nameRead(int64_t read, const Plan& plan, const std::string& reader) {
  const int64_t inputs = std::ssize(plan.inputs);
  if (read > std::ssize(plan.ops) || read < -inputs - std::ssize(plan.parameters)) {
    refuse(printable(reader), " reads an op or a tensor that the plan lacks");
  }
  if (read >= 0) return read == 0 ? "" : plan.ops[plan.ops.size() - read].name;
  return -read <= inputs ? plan.inputs[-read - 1].name : plan.parameters[-read - 1 - inputs].name;
}

void readOps(const checkpoint::Plan& message, Plan& plan) {
  const RepeatedPtrField<checkpoint::OpDetail>& details = message.prediction().details();
  std::set<std::string_view> names;
  size_t sharedBytes = 0;
  const auto share = [&](size_t bytes) {
    if (sharedBytes += bytes; sharedBytes > kMostSharedBytes) refuse("its ops are too large");
  };
  for (const checkpoint::Op& saved : message.ops()) {
    if (!names.insert(saved.name()).second) refuse("two ops are named ", printable(saved.name()));
    PlannedOp op = readOp(saved, plan.mesh);
    for (const int64_t read : saved.reads()) {
      share(op.reads.emplace_back(nameRead(read, plan, op.name)).size());
    }
    if (saved.has_detail()) {
      if (saved.detail() >= details.size())
        refuse("the details of ", printable(op.name), " are missing");
      const checkpoint::OpDetail& detail = details[static_cast<int>(saved.detail())];
      share(detail.ByteSizeLong());
      readDetail(detail, op);
    }
    plan.ops.push_back(std::move(op));
  }
}

void readTrained(const checkpoint::TrainedState& message, const Mesh& mesh, PlannedTensor& tensor) {
  if (message.slices_size() != tensor.slices.size() ||
      message.layout_size() != tensor.layout.dims.size()) {
    refuse("the optimizer layout of ", printable(tensor.name), " does not suit its shape");
  }
  tensor.isTrained = true;
  tensor.optimizerLayout.dims = readAxes(message.layout(), mesh, tensor.name);
  tensor.optimizerSlices = readPositive(message.slices(), tensor.name);
  tensor.gradientBytes = message.gradient_bytes();
  tensor.optimizerBytes = message.optimizer_bytes();
}

std::vector<PlannedTensor> readTensors(const RepeatedPtrField<checkpoint::Tensor>& messages,
                                       const Mesh& mesh) {
  std::vector<PlannedTensor> tensors;
  for (const checkpoint::Tensor& message : messages) {
    const std::string& name = message.name();
    const bool isShapeless = message.shape().empty() && message.factors().empty();
    if (!isShapeless && (message.slices_size() != message.shape_size() ||
                         message.layout_size() != message.factors_size())) {
      refuse("the layout of ", printable(name), " does not suit its shape");
    }
    tensors.push_back({name,
                       readPositive(message.shape(), name),
                       readPositive(message.slices(), name),
                       readPositive(message.factors(), name),
                       {readAxes(message.layout(), mesh, name)},
                       message.local_bytes(),
                       readTransfers(message.transfers())});
    tensors.back().stages.assign(message.stages().begin(), message.stages().end());
    if (message.has_trained()) readTrained(message.trained(), mesh, tensors.back());
  }
  return tensors;
}

// From a prediction or a recipe.
template <class Message>
MemoryUse readMemory(const Message& message) {
  return {message.weight_bytes(), message.activation_bytes(), message.staging_bytes(),
          message.gradient_bytes(), message.optimizer_bytes()};
}

RecipeCost readRecipe(const checkpoint::Recipe& message) {
  return {message.step_seconds(), message.communication_seconds(), readMemory(message)};
}

void readPrediction(const checkpoint::Prediction& message, Plan& plan) {
  plan.stepSeconds = message.step_seconds();
  plan.communicationSeconds = message.communication_seconds();
  plan.updateSeconds = message.update_seconds();
  plan.modelFlops = message.model_flops();
  plan.tokens = message.tokens();
  plan.peakBytes = readMemory(message);
  if (message.memory_limit_bytes() > 0) plan.memoryLimit = message.memory_limit_bytes();
  for (const checkpoint::Collective& collective : message.collectives()) {
    plan.collectives.push_back({readKind(collective.kind()), collective.group_size(),
                                collective.size_bytes(), collective.count(), collective.seconds(),
                                collective.first()});
  }
  if (message.has_data_parallel()) plan.dataParallel = readRecipe(message.data_parallel());
  if (message.has_tensor_parallel()) plan.tensorParallel = readRecipe(message.tensor_parallel());
}

}  // namespace

Plan fromMessage(const checkpoint::Plan& message) {
  Plan plan{.mesh = readMesh(message), .knowsDevices = !message.unknown_devices()};
  if (message.has_cluster()) plan.cluster = readCluster(message.cluster());
  for (const checkpoint::Dimension& dim : message.dims()) {
    if (dim.size() < 1) refuse("the dimension ", printable(dim.name()), " is ", dim.size());
    plan.dims[dim.name()] = dim.size();
  }
  readJob(message, plan);
  plan.inputs = readTensors(message.inputs(), plan.mesh);
  plan.parameters = readTensors(message.parameters(), plan.mesh);
  plan.outputs = readTensors(message.outputs(), plan.mesh);
  readOps(message, plan);
  plan.blockCount = message.block_count();
  readPrediction(message.prediction(), plan);
  readPipeline(message, plan);
  return plan;
}

}  // namespace partita
