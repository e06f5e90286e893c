#include "compiler/driver/job.h"

#include "base/checkpoints/output_paths.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/driver/batch_rows.h"
#include "compiler/driver/generation_job.h"
#include "compiler/driver/machine.h"
#include "compiler/driver/measured_plan.h"
#include "compiler/driver/training_job.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "compiler/import/hugging_face/model_files.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/weight_notes.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "passes/plan/plan_graph.h"
#include "strategy/formats/checkpoint.h"
#include "strategy/formats/strategy_file.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

passes::PlanMode toPlanMode(Mode mode) {
  if (mode == Mode::Auto) return passes::PlanMode::Auto;
  return mode == Mode::SemiAuto ? passes::PlanMode::SemiAuto : passes::PlanMode::DataParallel;
}

void requireRuntime(Target target) {
  const Installation installation = Installation::ofThisProcess();
  if (!installation.has(Target::Cpu)) {
    fail(printable(installation.folderTemplate().string()),
         " is missing; the partita executable must stay beside its lib/ and share/ folders");
  }
  if (!installation.has(target)) {
    refuse("this Partita was built without the cuda target; add --target cpu, or see ",
           "`partita doctor` for what to install");
  }
}

// A mask that is an input, or that normalising could not read, may still be causal.
void noteDoubts(mlir::ModuleOp graph, const TrainingJob& job, const Options& options) {
  if (job.loss != Loss::CausalLm) return;
  for (ir::AttentionOp op : ir::bodyOf(graph).getOps<ir::AttentionOp>()) {
    if (op.getCausal()) continue;
    options.note(concat("--loss causal-lm predicts each next token, but the attention ",
                        printable(ir::nameOf(op)), " is not known to be causal; if it sees later ",
                        "tokens, the model will learn to copy them"));
    return;
  }
}

// The first place where the model works in f64, if any. ONNX's importer tells harmless inputs
// apart.
std::string findDoubles(const ImportedModel& imported) {
  mlir::ModuleOp graph = *imported.graph;
  if (const auto first = graph->getAttrOfType<mlir::StringAttr>(ir::kDoublesAttr))
    return first.str();
  if (imported.onnx) return "";
  for (ir::InputOp input : ir::bodyOf(graph).getOps<ir::InputOp>()) {
    if (input.getFileType() == DType::F64) return "the input " + printable(input.getLabel().str());
  }
  return "";
}

void refuseDoubles(const ImportedModel& imported, const fs::path& model) {
  const std::string place = findDoubles(imported);
  if (place.empty()) return;
  refuse(printable(model.string()), ": ", place, " works in f64 (double), and Partita computes in ",
         "f32 at most, which keeps 7 digits; add --dtype f32 to accept that");
}

}  // namespace

Job::Job(const fs::path& model, const Options& options, Purpose purpose)
    : model_(model), options_(options) {
  ImportOptions import = {.dims = options.dims, .numLabels = options.numLabels};
  import.ignoreUnusedWeights = options.ignoreUnusedWeights;
  if (options.loadStrategy) {
    checkpoint_ = readStrategyFile(*options.loadStrategy).plan;
    if (!checkpoint_->knowsDevices && !options.devices) {
      refuse(printable(options.loadStrategy->string()),
             " does not say how many devices it is for; add --devices N");
    }
    options_.devices = options.devices.value_or(checkpoint_->devices());
    options_.dtype = options.dtype.value_or(checkpoint_->dtype);
    import.fallbackDims = checkpoint_->dims;
  } else if (options.adaptStrategy) {
    refuse("--adapt-strategy needs a file to adapt; add --load-strategy FILE");
  }
  import.generation =
      chooseGenerationJob(options, checkpoint_ ? checkpoint_->generation : std::nullopt);
  const bool loadsTraining = checkpoint_ && !import.generation;
  training_ = chooseTrainingJob(options, loadsTraining ? checkpoint_->training : std::nullopt);
  import.training = training_;
  import.weightsAsStored = options.weightsAsStored;
  imported_ = importModel(model, import, *context_);
  import_ = import;
  if (!options_.dtype) refuseDoubles(imported_, model);
  for (const std::string& pin : options.modelShards) ir::addPin(*imported_.graph, pin);
  if (options.saveStrategy) openStrategyFile(*options.saveStrategy);
  if (purpose == Purpose::Building) requireWeights();
  const bool hasCluster = checkpoint_ && checkpoint_->hasCluster();
  hardware_ = chooseHardware(options, hasCluster ? &checkpoint_->cluster : nullptr, purpose);
  if (purpose == Purpose::Building) requireRuntime(hardware_.target);
}

std::vector<fs::path> Job::sources() const {
  std::set<fs::path> files = {model_};
  if (is_directory(model_)) {
    files.insert({model_ / "config.json", model_ / "model.safetensors.index.json"});
  }
  for (ir::ParameterOp parameter : ir::bodyOf(*imported_.graph).getOps<ir::ParameterOp>()) {
    if (parameter.getFile()) files.insert(parameter.getFile()->str());
  }
  return {files.begin(), files.end()};
}

PlannedGraph Job::plan() {
  const passes::PlanRequest request = {
      .devices = options_.devices.value_or(1),
      .cluster = hardware_.cluster,
      .mode = toPlanMode(options_.mode),
      .pins = options_.shards,
      .tensorParallel = options_.tensorParallel,
      .contextParallel = options_.contextParallel,
      .randomSeed = options_.randomStrategy,
      .memoryLimit = options_.memoryLimit,
      .training = training_,
      .overlaps = options_.overlap,
      .pipeline = options_.pipeline,
      .searchesPipeline = !ir::generationOf(*imported_.graph),
      .timeLimitSeconds = options_.timeLimitSeconds,
      .progress = options_.note,
      .checkpoint = checkpoint_,
      .checkpointName = printable(options_.loadStrategy.value_or("").string()),
      .adaptsCheckpoint = options_.adaptStrategy,
      .dims = imported_.dims,
      .dtype = options_.dtype.value_or(DType::F32)};
  mlir::OwningOpRef<mlir::ModuleOp> graph = wholeBatch(request.dtype);
  if (training_) noteDoubts(*graph, *training_, options_);
  PlannedGraph planned = planBesideLibraries(request, [&](const passes::PlanRequest& beside) {
    if (ir::generationOf(*graph)) return planGeneration(*graph, beside, *this);
    if (training_) return planToFit(*graph, beside, *this);
    Plan plan = passes::planGraph(*graph, beside);
    return PlannedGraph{.graph = std::move(graph), .plan = std::move(plan)};
  });
  // A loaded plan that still fits its limit keeps it, so that saving it again changes nothing.
  const bool keepsLimit = !options_.memoryLimit && checkpoint_ &&
                          planned.plan.peakBytes.total() <= checkpoint_->memoryLimit;
  planned.plan.memoryLimit = keepsLimit ? checkpoint_->memoryLimit : options_.memoryLimit;
  for (const std::string& note : planned.plan.notes) options_.note(note);
  if (strategyFile_) strategyFile_->append(encodeCheckpoint(planned.plan));
  return planned;
}

Plan Job::replan(const Plan& plan, DType dtype) const {
  const passes::PlanRequest request = {.devices = plan.devices(),
                                       .cluster = plan.cluster,
                                       .memoryLimit = options_.memoryLimit,
                                       .training = plan.training,
                                       .overlaps = options_.overlap,
                                       .findsRunnersUp = false,
                                       .checkpoint = plan,
                                       .dims = plan.dims,
                                       .dtype = dtype};
  const auto makePlan = [&](const passes::PlanRequest& beside) {
    PlannedGraph planned = {wholeBatch(dtype)};
    if (ir::generationOf(*planned.graph)) return planGeneration(*planned.graph, beside, *this);
    planned.plan = passes::planGraph(*planned.graph, beside);
    if (training_) measure(planned, *this);
    return planned;
  };
  return planBesideLibraries(request, makePlan).plan;
}

void Job::commit() {
  if (strategyFile_) strategyFile_->commit();
}

mlir::OwningOpRef<mlir::ModuleOp> Job::wholeBatch(DType dtype) const {
  return normalized(*imported_.graph, dtype);
}

bool Job::keepsRowsApart() const {
  if (is_directory(model_)) return true;
  const std::string batch = imported_.onnx ? imported_.onnx->batchDim : "";
  if (batch.empty()) return !combinesItsOnlyRow(*imported_.graph);
  const int64_t rows = imported_.dims.at(batch);
  if (rows > 1 && !imported_.onnx->readsSizes) return true;
  const auto withRows = [&](int64_t count) {
    ImportOptions other = import_;
    other.dims[batch] = count;
    return normalized(*importModel(model_, other, *context_).graph, DType::F32);
  };
  try {
    // Far apart, since a model may compare the count with a threshold.
    constexpr int64_t kFew = 2, kMany = 37;
    const auto own = rows > 1 ? wholeBatch(DType::F32) : withRows(kFew);
    return treatRowsAlike(*own, *withRows(rows < kMany ? kMany : kFew));
  } catch (const Error& error) {
    // A model that takes no other count of rows does not treat them alike.
    if (error.kind() != Error::Kind::Refused) throw;
    return false;
  }
}

mlir::OwningOpRef<mlir::ModuleOp> Job::normalized(mlir::ModuleOp imported, DType dtype) const {
  mlir::OwningOpRef<mlir::ModuleOp> graph = imported.clone();
  if (training_) passes::attachLoss(*graph, *training_);
  passes::runPasses(
      *graph, passes::normalizePasses({.dtype = dtype, .fusedAttention = options_.fusedAttention}));
  return graph;
}

void Job::requireWeights() const {
  if (options_.randomWeights) return;
  for (ir::ParameterOp parameter : ir::bodyOf(*imported_.graph).getOps<ir::ParameterOp>()) {
    if (parameter.getFile() || parameter.getFresh()) continue;
    refuse(printable(model_.string()), ": has no weights for ",
           printable(parameter.getLabel().str()), "; ",
           is_directory(model_) ? adviseOnMissingWeights(model_) : "add its weight files",
           "\n  or draw them with --random-weights SEED");
  }
}

void Job::openStrategyFile(const fs::path& path) {
  for (const fs::path& source : sources()) {
    std::error_code absent;
    if (!equivalent(source, path, absent)) continue;
    refuse("--save-strategy ", printable(path.string()),
           " is part of the model; name another file");
  }
  const auto avoid = [&](const fs::path& input, const char* what) {
    if (is_regular_file(input)) requireApart("--save-strategy", path, input, what);
  };
  for (const fs::path& file : hugging_face::namedCompanions(model_))
    avoid(file, "part of the model");
  avoid(options_.loadStrategy.value_or(""), "the file of --load-strategy");
  avoid(options_.cluster.value_or(""), "the file of --cluster");
  requireOutsideCheckpoints("--save-strategy", path);
  strategyFile_.emplace(path);
}

}  // namespace partita
