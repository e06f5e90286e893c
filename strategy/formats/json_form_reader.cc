#include <limits>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "strategy/formats/json_form.h"
#include "strategy/formats/json_value.h"
#include "strategy/formats/names.h"
#include "strategy/formats/placement.h"
#include "strategy/mesh.h"
#include "strategy/pin.h"

namespace partita {
namespace {

constexpr int64_t kMostSize = std::numeric_limits<int64_t>::max();
constexpr int64_t kMostInt = std::numeric_limits<int>::max();
constexpr int64_t kMostLayers = 1'000'000;
constexpr int kLastZero = 3;

void checkFormat(const JsonValue& root) {
  if (!root["format"] && (root["step_seconds"] || !root["ops"])) {
    refuse("it is JSON, but no strategy file; `partita strategy export --format json` writes one");
  }
  if (const JsonValue format = root["format"]; format && format.text() != kJsonFormName) {
    format.refuseValue(concat('"', kJsonFormName, "\", as `partita strategy export` writes"));
  }
  if (const JsonValue version = root["version"];
      version && version.integer(1, kMostInt) > kJsonFormVersion) {
    refuse("it has format version ", version.integer(1, kMostInt),
           ", and this release reads up to ", kJsonFormVersion, "; use a newer Partita");
  }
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
                    "half_flops_per_second", "memory_bytes_per_second", "launch_seconds", "links"});
  Cluster cluster{.name = value.at("name").text(),
                  .cudaArch = static_cast<int>(value.at("cuda_arch").integer(0, kMostInt)),
                  .memoryBytes = value.at("memory_bytes").integer(1, kMostSize),
                  .f32FlopsPerSecond = value.at("f32_flops_per_second").number(),
                  .halfFlopsPerSecond = value.at("half_flops_per_second").number(),
                  .memoryBytesPerSecond = value.at("memory_bytes_per_second").number(),
                  .launchSeconds = value.at("launch_seconds").number(),
                  .workspaceBytes = value.at("workspace_bytes").integer(0, kMostSize)};
  for (const JsonValue& link : value.at("links").items()) {
    link.expectKeys({"name", "devices", "latency_seconds", "hop_seconds", "bytes_per_second"});
    cluster.links.push_back({link.at("name").text(), link.at("devices").integer(0, kMaxDevices),
                             link.at("latency_seconds").number(), link.at("hop_seconds").number(),
                             link.at("bytes_per_second").number()});
  }
  if (const std::string fault = findFault(cluster); !fault.empty()) {
    refuse("the cluster is unusable: ", fault);
  }
  return cluster;
}

TrainingJob readTraining(const JsonValue& value) {
  value.expectKeys({"loss", "loss_output", "optimizer", "freeze", "dropout", "microbatches", "zero",
                    "recompute"});
  TrainingJob job{.loss = value.at("loss").choice({Loss::Mse, Loss::CrossEntropy, Loss::CausalLm}),
                  .frozen = value["freeze"].texts()};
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

Tuples readTuples(const JsonValue& value) {
  if (value.isText()) return parseTuples(value.text(), value.path());
  Tuples tuples;
  for (const JsonValue& tuple : value.items()) tuples.push_back(tuple.integers(1, kMaxDevices));
  return tuples;
}

Mesh readMesh(const JsonValue& value) {
  Mesh mesh;
  for (int64_t size : value.integers(2, kMaxDevices)) {
    if (size > kMaxDevices / mesh.deviceCount() || primeFactorsOf(size).size() != 1) {
      value.refuseValue("the prime factors of the device count");
    }
    mesh.sizes.push_back(size);
  }
  return mesh;
}

// An item of a list of things with names, which then stand for it in messages.
JsonValue named(const JsonValue& item, const char* noun, const std::vector<std::string>& keys,
                std::set<std::string>& names) {
  if (!item["name"]) item.expectKeys(keys);
  const std::string name = item.at("name").text();
  if (!names.insert(name).second) refuse("two ", noun, "s are named ", printable(name));
  JsonValue value = item.knownAs(concat(noun, " \"", printable(name), '"'));
  value.expectKeys(keys);
  return value;
}

class Reader {
 public:
  explicit Reader(const JsonValue& root) : root_(root), placement_(root["placement"]) {}

  Plan read() {
    checkFormat(root_);
    root_.expectKeys({"format", "version", "devices", "cluster", "dims", "dtype", "training", "ops",
                      "placement"});
    placement_.expectKeys({"mesh", "for_zero", "inputs", "parameters"});
    readJob();
    readDevices();
    std::set<std::string> names;
    for (const JsonValue& item : root_.at("ops").items()) {
      readOp(named(item, "op",
                   {"name", "strategy", "source", "kind", "layer", "parameters", "placement"},
                   names));
    }
    plan_.inputs = readTensors(placement_["inputs"], "input");
    plan_.parameters = readTensors(placement_["parameters"], "parameter");
    dropStaleLayouts();
    return std::move(plan_);
  }

 private:
  void readJob() {
    if (const JsonValue cluster = root_["cluster"]) plan_.cluster = readCluster(cluster);
    for (const auto& [name, size] : root_["dims"].members()) {
      plan_.dims[name] = size.integer(1, kMostSize);
    }
    if (const JsonValue dtype = root_["dtype"]) {
      plan_.dtype = dtype.choice({DType::F32, DType::BF16, DType::F16});
    }
    if (const JsonValue training = root_["training"]) plan_.training = readTraining(training);
  }

  void readDevices() {
    const JsonValue mesh = placement_["mesh"], devices = root_["devices"];
    plan_.mesh = readMesh(mesh);
    plan_.knowsDevices = mesh || devices;
    const int64_t count = devices ? devices.integer(1, kMaxDevices) : plan_.devices();
    isPlaced_ = mesh && count == plan_.devices();
    if (mesh && !isPlaced_) {
      plan_.notes.push_back(concat("The placements are for ", plan_.devices(), " devices, not ",
                                   count, ", and are set aside."));
    }
    if (!isPlaced_) plan_.mesh = {primeFactorsOf(count)};
  }

  std::vector<Axes> readAxes(const JsonValue& value) const {
    std::vector<Axes> lists;
    for (const JsonValue& list : value.items()) {
      const Shape axes = list.integers(0, kMostInt);
      lists.emplace_back(axes.begin(), axes.end());
    }
    if (isPlaced_ && !areDistinctAxes(plan_.mesh, lists)) {
      value.refuseValue(concat("axes of the mesh ", toString(plan_.mesh.sizes),
                               ", counted from 0, and none twice"));
    }
    return lists;
  }

  void readOp(const JsonValue& value) {
    PlannedOp op{.name = value.at("name").text(), .parameters = value["parameters"].texts()};
    if (const JsonValue kind = value["kind"]) op.kind = kind.text();
    if (const JsonValue layer = value["layer"]) op.block = layer.integer(0, kMostLayers);
    op.tuples = readTuples(value["strategy"]);
    op.chosenBy = Source::Checkpoint;
    if (const JsonValue source = value["source"]) {
      using enum Source;
      op.chosenBy = source.choice({User, Checkpoint, Search, Default});
    }
    const JsonValue placement = value["placement"];
    placement.expectKeys({"for", "factors", "sizes", "axes", "held"});
    if (!value["strategy"] || (placement["for"] && readTuples(placement["for"]) != op.tuples)) {
      edited_.push_back(op.name);
      reread_.insert(op.parameters.begin(), op.parameters.end());
      op.chosenBy = Source::User;
    } else {
      readPlacement(placement, op);
    }
    op.source = op.chosenBy;
    plan_.blockCount = std::max(plan_.blockCount, op.block.value_or(-1) + 1);
    if (value["strategy"]) plan_.ops.push_back(std::move(op));
  }

  void readPlacement(const JsonValue& value, PlannedOp& op) const {
    if (!isPlaced_ || !value["for"] || !value["factors"] || !value["sizes"] || !value["axes"])
      return;
    op.factors = value["factors"].text();
    op.sizes = value["sizes"].integers(1, kMostSize);
    op.axes = readAxes(value["axes"]);
    op.held.dims = readAxes(value["held"]);
    if (op.axes.size() != op.sizes.size()) {
      value["axes"].refuseValue(concat("a list for each of the ", op.sizes.size(), " factors"));
    }
    if (!op.held.dims.empty() && !resultFactorsOf(op)) {
      value["held"].refuseValue("a list for each factor of the result of " + printable(op.factors));
    }
  }

  std::vector<PlannedTensor> readTensors(const JsonValue& list, const char* noun) const {
    std::vector<PlannedTensor> tensors;
    std::set<std::string> names;
    for (const JsonValue& item : list.items()) {
      const JsonValue value =
          named(item, noun, {"name", "shape", "factors", "axes", "optimizer_axes"}, names);
      PlannedTensor tensor{.name = value.at("name").text(),
                           .shape = value["shape"].integers(1, kMostSize),
                           .layout = {readAxes(value["axes"])},
                           .isTrained = static_cast<bool>(value["optimizer_axes"]),
                           .optimizerLayout = {readAxes(value["optimizer_axes"])}};
      tensor.factors = value["factors"] ? value["factors"].integers(1, kMostSize) : tensor.shape;
      // Factors mean nothing without the shape that they refine.
      if (!isPlaced_ || !value["axes"] || (value["factors"] && !value["shape"])) continue;
      if (tensor.shape.empty()) tensor.slices.resize(tensor.layout.dims.size());
      if (!hasAxes(tensor) ||
          (tensor.isTrained && tensor.optimizerLayout.dims.size() != tensor.layout.dims.size())) {
        value.refuseValue("factors that multiply to its shape, and a list of axes for each");
      }
      tensor.slices = slicesOf(plan_.mesh, tensor, tensor.layout);
      if (tensor.isTrained) {
        tensor.optimizerSlices = slicesOf(plan_.mesh, tensor, tensor.optimizerLayout);
      }
      tensors.push_back(std::move(tensor));
    }
    return tensors;
  }

  void dropStaleLayouts() {
    noteNames(plan_.notes, "Edited, and so placed anew with what they read", edited_);
    if (!edited_.empty()) plan_.inputs.clear();
    std::erase_if(plan_.parameters,
                  [&](const PlannedTensor& tensor) { return reread_.contains(tensor.name); });
    std::optional<int> zero;
    if (const JsonValue value = placement_["for_zero"]) zero = value.integer(0, kLastZero);
    if (zero != (plan_.training ? plan_.training->zero : std::nullopt) &&
        !plan_.parameters.empty()) {
      plan_.parameters.clear();
      plan_.notes.emplace_back(
          "The parameters' layouts are for another \"zero\", and are set aside.");
    }
  }

  JsonValue root_, placement_;
  Plan plan_;
  bool isPlaced_ = false;  // Whether the file's axes are those of the plan's mesh.
  std::vector<std::string> edited_;
  std::set<std::string> reread_;  // Parameters of edited ops.
};

}  // namespace

Plan fromJsonForm(const JsonValue& root) { return Reader(root).read(); }

}  // namespace partita
