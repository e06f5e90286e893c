#include <map>
#include <set>

#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/formats/checkpoint_jobs.h"
#include "strategy/formats/json_form.h"
#include "strategy/formats/json_form_job.h"
#include "strategy/formats/json_value.h"
#include "strategy/formats/names.h"
#include "strategy/formats/placement.h"
#include "strategy/plan/mesh.h"
#include "strategy/plan/pin.h"
#include "strategy/plan/ring_axes.h"

namespace partita {
namespace {

using json_form::kLastZero, json_form::kMostInt, json_form::kMostSize;

constexpr int64_t kMostLayers = 1'000'000;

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
    plan_ = json_form::readJob(root_);
    placement_.expectKeys({"mesh", "for_zero", "for_chunks", "inputs", "parameters"});
    readDevices();
    checkCuts();
    std::set<std::string> names;
    for (const JsonValue& item : root_.at("ops").items()) {
      readOp(
          named(item, "op",
                {"name", "strategy", "source", "kind", "layer", "chunk", "parameters", "placement"},
                names));
    }
    plan_.inputs = readTensors(placement_["inputs"], "input");
    plan_.parameters = readTensors(placement_["parameters"], "parameter");
    dropStaleLayouts();
    followReaders();
    return std::move(plan_);
  }

 private:
  void readDevices() {
    const JsonValue mesh = placement_["mesh"], devices = root_["devices"];
    const int64_t stages = plan_.pipeline.stages;
    plan_.mesh = readMesh(mesh);
    plan_.knowsDevices = mesh || devices;
    const int64_t count = devices ? devices.integer(1, kMaxDevices) : plan_.devices();
    if (count > kMaxDevices) refuse("its stages have ", count, " devices, above ", kMaxDevices);
    if (count % stages != 0) devices.refuseValue(concat("a multiple of the ", stages, " stages"));
    isPlaced_ = mesh && count == plan_.devices();
    if (mesh && !isPlaced_) {
      plan_.notes.push_back(concat("The placements are for ", plan_.mesh.deviceCount(),
                                   stages > 1 ? " devices a stage, not " : " devices, not ",
                                   count / stages, ", and are set aside."));
    }
    if (!isPlaced_) plan_.mesh = {primeFactorsOf(count / stages)};
  }

  void checkCuts() {
    const JsonValue value = placement_["for_chunks"];
    const int64_t chunks = plan_.pipeline.chunks();
    keepsCuts_ = !value || value.integer(1, kMostChunks) == chunks;
    if (keepsCuts_) return;
    plan_.notes.push_back(concat("The ops are cut into ", value.integer(1, kMostChunks),
                                 " chunks, not ", chunks, ", and are cut anew."));
  }

  std::vector<Axes> readAxes(const JsonValue& value, bool mayRing = false) const {
    std::vector<Axes> lists;
    for (const JsonValue& list : value.items()) {
      const Shape axes = list.integers(0, kMostInt);
      lists.emplace_back(axes.begin(), axes.end());
    }
    if (isPlaced_ && !areDistinctAxes(plan_.mesh, mayRing ? withoutRingAxes(lists) : lists)) {
      value.refuseValue(concat("axes of the mesh ", toString(plan_.mesh.sizes),
                               ", counted from 0, and none twice"));
    }
    return lists;
  }

  void readOp(const JsonValue& value) {
    PlannedOp op{.name = value.at("name").text(), .parameters = value["parameters"].texts()};
    if (const JsonValue kind = value["kind"]) op.kind = kind.text();
    if (const JsonValue layer = value["layer"]) op.block = layer.integer(0, kMostLayers);
    if (const JsonValue chunk = value["chunk"]; chunk && keepsCuts_) {
      op.chunk = chunk.integer(0, plan_.pipeline.chunks() - 1);
    }
    op.tuples = readTuples(value["strategy"]);
    op.chosenBy = Source::Checkpoint;
    if (const JsonValue source = value["source"]) {
      using enum Source;
      op.chosenBy = source.choice({User, Checkpoint, Search, Default});
    }
    const JsonValue placement = value["placement"];
    placement.expectKeys({"for", "factors", "sizes", "experts", "axes", "held"});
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
    if (const JsonValue experts = value["experts"]) op.experts = experts.text();
    op.sizes = value["sizes"].integers(1, kMostSize);
    op.axes = readAxes(value["axes"], /*mayRing=*/op.kind == "attention");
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
      const JsonValue value = named(
          item, noun, {"name", "shape", "factors", "axes", "optimizer_axes", "stages"}, names);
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
      tensor.stages = value["stages"].integers(0, kMaxDevices);
      // They only follow from the ops' chunks, so an edit to the pipeline may leave them behind.
      if (!keepsCuts_ || !areStagesOf(plan_.pipeline, tensor.stages)) tensor.stages.clear();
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

  // A parameter moves with the ops that read it.
  void followReaders() {
    if (plan_.pipeline.stages == 1) return;
    std::map<std::string_view, std::set<int64_t>> stages;
    std::set<std::string_view> unsure;
    for (const PlannedOp& op : plan_.ops) {
      for (const std::string& name : op.parameters) {
        if (op.chunk) {
          stages[name].insert(plan_.pipeline.stageOf(*op.chunk));
        } else {
          unsure.insert(name);
        }
      }
    }
    for (PlannedTensor& tensor : plan_.parameters) {
      const auto found = stages.find(tensor.name);
      if (found == stages.end() || unsure.contains(tensor.name)) continue;
      tensor.stages.assign(found->second.begin(), found->second.end());
    }
  }

  JsonValue root_, placement_;
  Plan plan_;
  bool isPlaced_ = false;  // Whether the file's axes are those of the plan's mesh.
  bool keepsCuts_ = true;  // Whether its ops' chunks are those of the plan's pipeline.
  std::vector<std::string> edited_;
  std::set<std::string> reread_;  // Parameters of edited ops.
};

}  // namespace

Plan fromJsonForm(const JsonValue& root) { return Reader(root).read(); }

}  // namespace partita
