#include "compiler/driver/job.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/driver/batch_rows.h"
#include "compiler/driver/generation_job.h"
#include "compiler/driver/machine.h"
#include "compiler/driver/measured_plan.h"
#include "compiler/driver/overlap_parts.h"
#include "compiler/driver/settle_options.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/weight_notes.h"
#include "passes/autodiff/row_sums.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "passes/passes.h"
#include "passes/plan/plan_graph.h"
#include "strategy/formats/strategy_file.h"
#include "strategy/options/recorded.h"

namespace partita {
namespace {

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
void noteDoubts(mlir::ModuleOp graph, const TrainingJob& job, const Notes& note) {
  if (job.loss != Loss::CausalLm) return;
  for (ir::AttentionOp op : ir::bodyOf(graph).getOps<ir::AttentionOp>()) {
    if (op.getCausal()) continue;
    note(concat("--loss causal-lm predicts each next token, but the attention ",
                printable(ir::nameOf(op)), " is not known to be causal; if it sees later ",
                "tokens, the model will learn to copy them"));
    return;
  }
}

// The first place where the model works in f64, if any. The importers of exported graphs tell
// harmless inputs apart.
std::string findDoubles(const ImportedModel& imported) {
  mlir::ModuleOp graph = *imported.graph;
  if (const auto first = graph->getAttrOfType<mlir::StringAttr>(ir::kDoublesAttr))
    return first.str();
  if (imported.onnx || imported.torch) return "";
  for (ir::InputOp input : ir::bodyOf(graph).getOps<ir::InputOp>()) {
    if (input.getFileType() == DType::F64) return "the input " + printable(input.getLabel().str());
  }
  return "";
}

void refuseDoubles(const ModelSource& model) {
  const std::string place = findDoubles(model.imported());
  if (place.empty()) return;
  refuse(model.name(), ": ", place, " works in f64 (double), and Partita computes in f32 at most, ",
         "which keeps 7 digits; add --dtype f32 to accept that");
}

NarrowFormat narrowFormatOf(const Options& options) {
  static_assert(static_cast<NarrowFormat>(v1::Quantization::Fp8) == NarrowFormat::Fp8);
  // Rounding the weights in every step would take longer than decoding does.
  const bool isImplied = options.generate && options.products == v1::Products::Fp8;
  return static_cast<NarrowFormat>(
      options.quantize.value_or(isImplied ? v1::Quantization::Fp8 : v1::Quantization::None));
}

// The CPU target may stand in for any cluster's GPUs, but the plan must be one that they can run.
void requireFp8(const Options& options, const Hardware& hardware) {
  if (options.products != v1::Products::Fp8) return;
  if (options.computeType() == DType::F32) {
    refuse("--products fp8 needs a 16-bit type for all else; add --dtype bf16");
  }
  if (const NarrowFormat format = narrowFormatOf(options);
      format == NarrowFormat::Int8 || format == NarrowFormat::Int4) {
    refuse("--products fp8: ", nameOf(format), " weights cannot be multiplied in FP8; use ",
           "--quantize fp8, or leave one option out");
  }
  const bool isCuda = hardware.target == Target::Cuda;
  const int arch = isCuda ? std::stoi(hardware.cudaArch) : hardware.cluster.cudaArch;
  if (arch == 0 || arch >= kOldestFp8Arch) return;
  refuse("--products fp8: sm_", arch, " has no products in FP8, which came with sm_",
         kOldestFp8Arch, "; leave it out, or name newer GPUs");
}

std::optional<Plan> loadStrategy(const Options& given) {
  if (!given.loadStrategy) {
    if (!given.adaptStrategy) return std::nullopt;
    refuse("--adapt-strategy needs a file to adapt; add --load-strategy FILE");
  }
  Plan plan = readStrategyFile(*given.loadStrategy).plan;
  if (!plan.knowsDevices && !given.devices) {
    refuse(printable(given.loadStrategy->string()),
           " does not say how many devices it is for; add --devices N");
  }
  return plan;
}

ImportRequest importRequestFor(const Options& options, const std::optional<Plan>& loaded) {
  ImportRequest request = {options};
  request.training = trainingJobOf(options);
  if (options.generation) request.generation = completeGenerationJob(options);
  if (loaded) request.fallbackDims = loaded->dims;
  if (request.training) {
    request.training->microbatches = options.microbatches.value_or(
        loaded && loaded->training ? loaded->training->microbatches : 1);
  }
  return request;
}

}  // namespace

Job::Job(const ModelSource& source, const OptionWords& given, Purpose purpose, Notes note)
    : note_(std::move(note)),
      checkpoint_(loadStrategy(parseOptions(given))),
      words_(settleOptions(given, checkpoint_, source, note_)),
      options_(parseOptions(words_)),
      source_(source.importedFor(importRequestFor(options_, checkpoint_))) {
  training_ = source_.request().training;
  if (checkpoint_ && !options_.devices) options_.devices = checkpoint_->devices();
  if (!options_.dtype) refuseDoubles(source_);
  if (purpose == Purpose::Building) requireWeights();
  const bool hasCluster = checkpoint_ && checkpoint_->hasCluster();
  hardware_ =
      chooseHardware(options_, hasCluster ? &checkpoint_->cluster : nullptr, purpose, note_);
  requireFp8(options_, hardware_);
  if (purpose == Purpose::Building) requireRuntime(hardware_.target);
  attentionForm_ = chooseAttentionForm(
      source_, options_, checkpoint_,
      [&](AttentionForm form) { return normalized(model(), options_.computeType(), form); }, note_);
}

Job Job::toBuild(const v1::CompileOptions& options) const {
  const Options checked = parseOptions(wordsOf({{}, {}, options}));
  Job job = *this;
  static_cast<v1::CompileOptions&>(job.options_) = checked;
  job.note_ = ignoreNote;
  job.requireWeights();
  job.hardware_ = hardwareFor(hardware_.cluster, checked);
  requireFp8(job.options_, job.hardware_);
  requireRuntime(job.hardware_.target);
  return job;
}

PlannedGraph Job::plan(bool finishesRecipes) const {
  const passes::PlanRequest request = {
      .devices = options_.devices.value_or(1),
      .cluster = hardware_.cluster,
      .options = options_,
      .training = training_,
      .searchesPipeline = !ir::generationOf(model()),
      .finishesRecipes = finishesRecipes,
      .progress = note_,
      .checkpoint = checkpoint_,
      .checkpointName = printable(options_.loadStrategy.value_or("").string()),
      .dims = source_.imported().dims,
      .dtype = options_.computeType()};
  mlir::OwningOpRef<mlir::ModuleOp> graph = wholeBatch(request.dtype);
  if (training_) noteDoubts(*graph, *training_, note_);
  PlannedGraph planned = planBesideLibraries(request, [&](const passes::PlanRequest& beside) {
    if (ir::generationOf(*graph)) return planGeneration(*graph, beside, *this);
    return planFinishedStep(graph->clone(), beside, *this);
  });
  // A loaded plan that still fits its limit keeps it, so that saving it again changes nothing.
  const bool keepsLimit = !options_.memoryLimit && checkpoint_ &&
                          planned.plan.peakBytes.total() <= checkpoint_->memoryLimit;
  planned.plan.memoryLimit = keepsLimit ? checkpoint_->memoryLimit : options_.memoryLimit;
  for (const std::string& note : planned.plan.notes) note_(note);
  requirePinnedParts(request, planned.plan);
  // A count of parts that was drawn is kept as if it had been given.
  OptionWords words = words_;
  words.merge(planned.plan.otherOptions);
  recordOtherOptions(words, planned.plan);
  return planned;
}

Plan Job::replan(const Plan& plan, DType dtype) const {
  const passes::PlanRequest request = {
      .devices = plan.devices(),
      .cluster = plan.cluster,
      .options = {.memoryLimit = options_.memoryLimit, .disable = options_.disable},
      .training = plan.training,
      .findsRunnersUp = false,
      .checkpoint = plan,
      .dims = plan.dims,
      .dtype = dtype};
  const auto makePlan = [&](const passes::PlanRequest& beside) {
    mlir::OwningOpRef<mlir::ModuleOp> graph = wholeBatch(dtype);
    if (ir::generationOf(*graph)) return planGeneration(*graph, beside, *this);
    return planFinishedStep(std::move(graph), beside, *this);
  };
  return planBesideLibraries(request, makePlan).plan;
}

mlir::OwningOpRef<mlir::ModuleOp> Job::wholeBatch(DType dtype) const {
  return normalized(model(), dtype, attentionForm_);
}

bool Job::keepsRowsApart() const {
  if (formatOf(source_.path()) == ModelFormat::HuggingFace) return true;
  const ImportedModel& imported = source_.imported();
  const std::string batch = imported.onnx ? imported.onnx->batchDim : "";
  if (batch.empty()) return !combinesItsOnlyRow(*imported.graph);
  const int64_t rows = imported.dims.at(batch);
  if (rows > 1 && !imported.onnx->readsSizes) return true;
  const auto withRows = [&](int64_t count) {
    ImportRequest other = source_.request();
    other.dims[batch] = count;
    return normalized(*source_.importedFor(other).imported().graph, DType::F32, attentionForm_);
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

mlir::OwningOpRef<mlir::ModuleOp> Job::normalized(mlir::ModuleOp imported, DType dtype,
                                                  AttentionForm form) const {
  mlir::OwningOpRef<mlir::ModuleOp> graph = imported.clone();
  applyAttentionForm(form, source_, *graph);
  if (training_) passes::attachLoss(*graph, *training_);
  passes::runPasses(
      *graph,
      passes::normalizePasses(
          {.dtype = dtype, .fusedAttention = options_.uses(Optimization::FusedAttention)}),
      passes::Verifying::AtEnd);
  if (const NarrowFormat format = narrowFormatOf(options_); format != NarrowFormat::None) {
    passes::runPasses(*graph, {[format] { return passes::createQuantizeWeights({format}); }});
  }
  if (options_.products == v1::Products::Fp8 && dtype != DType::F32)
    passes::runPasses(*graph, {passes::createMarkFp8Products});
  passes::train::chooseBatchDimension(*graph);
  return graph;
}

void Job::requireWeights() const {
  if (options_.randomWeights) return;
  for (ir::ParameterOp parameter : ir::bodyOf(model()).getOps<ir::ParameterOp>()) {
    if (parameter.getFile() || parameter.getFresh()) continue;
    const bool isFolder = formatOf(source_.path()) == ModelFormat::HuggingFace;
    refuse(source_.name(), ": has no weights for ", printable(parameter.getLabel().str()), "; ",
           isFolder                   ? adviseOnMissingWeights(source_.path())
           : source_.imported().torch ? "export the module with its values, not on the meta device"
                                      : "add its weight files",
           "\n  or draw them with --random-weights SEED");
  }
}

}  // namespace partita
