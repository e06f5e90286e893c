#include "compiler/job.h"

#include "base/error.h"
#include "compiler/hugging_face/import_hugging_face.h"
#include "compiler/machine.h"
#include "compiler/training_job.h"
#include "passes/normalize/normalize.h"
#include "passes/plan/plan_graph.h"
#include "passes/train/train.h"
#include "strategy/checkpoint.h"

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

}  // namespace

Job::Job(const fs::path& model, const Options& options, Purpose purpose)
    : model_(model), options_(options) {
  ImportOptions import = {.dims = options.dims, .numLabels = options.numLabels};
  if (options.loadStrategy) {
    checkpoint_ = loadCheckpoint(*options.loadStrategy);
    options_.devices = options.devices.value_or(checkpoint_->devices());
    options_.dtype = options.dtype.value_or(checkpoint_->dtype);
    import.fallbackDims = checkpoint_->dims;
  }
  training_ = chooseTrainingJob(options, checkpoint_ ? checkpoint_->training : std::nullopt);
  import.training = training_.has_value();
  if (training_) import.dropout = training_->dropout;
  imported_ = importModel(model, import, *context_);
  if (options.saveStrategy) openStrategyFile(*options.saveStrategy);
  if (purpose == Purpose::Building) requireWeights();
  hardware_ = chooseHardware(options, checkpoint_ ? &checkpoint_->cluster : nullptr, purpose);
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
      .checkpoint = checkpoint_,
      .checkpointName = printable(options_.loadStrategy.value_or("").string()),
      .dims = imported_.dims,
      .dtype = options_.dtype.value_or(DType::F32)};
  PlannedGraph planned = {normalized(request.dtype)};
  planned.plan = passes::planGraph(*planned.graph, request);
  for (const std::string& note : planned.plan.notes) options_.note(note);
  if (strategyFile_) strategyFile_->append(encodeCheckpoint(planned.plan));
  return planned;
}

Plan Job::replan(const Plan& plan, DType dtype) const {
  return passes::planGraph(*normalized(dtype), {.devices = plan.devices(),
                                                .cluster = plan.cluster,
                                                .memoryLimit = options_.memoryLimit,
                                                .training = plan.training,
                                                .checkpoint = plan,
                                                .dims = plan.dims,
                                                .dtype = dtype});
}

void Job::commit() {
  if (strategyFile_) strategyFile_->commit();
}

mlir::OwningOpRef<mlir::ModuleOp> Job::normalized(DType dtype) const {
  mlir::OwningOpRef<mlir::ModuleOp> graph = imported_.graph.get().clone();
  if (training_) passes::attachLoss(*graph, *training_);
  passes::runPasses(
      *graph, passes::normalizePasses({.dtype = dtype, .fusedAttention = options_.fusedAttention}));
  if (training_) passes::shrinkToMicrobatch(*graph, training_->microbatches);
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
  strategyFile_.emplace(path);
}

}  // namespace partita
