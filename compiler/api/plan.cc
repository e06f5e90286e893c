// Plans and compiles through the driver, which reads models from files.

#include "base/checkpoints/output_paths.h"
#include "compiler/api/source.h"
#include "compiler/driver/compiler.h"
#include "partita/partita.h"
#include "strategy/formats/checkpoint.h"
#include "strategy/plan/status.h"

namespace partita::v1 {

namespace fs = std::filesystem;

struct detail::Planned {
  static const Planned& of(const Plan& plan) { return *plan.planned_; }
  Plan finish() && { return Plan(std::make_shared<const Planned>(std::move(*this))); }

  ModelSource source;
  partita::Options options;  // Those that the plan does not record.
  partita::Plan plan;
  std::vector<OpPlan> ops;
  std::vector<ParameterPlan> parameters;
  std::vector<CollectivePlan> collectives;
  std::vector<std::string> notes;
};

namespace {

using detail::Planned;

// The public enumerations list the same values as the driver's, in the same order.
template <auto kPublicLast, auto kInternalLast>
auto convert(decltype(kPublicLast) value, const char* what) {
  static_assert(static_cast<int>(kPublicLast) == static_cast<int>(kInternalLast));
  if (static_cast<int>(value) < 0 || value > kPublicLast) {
    refuse(static_cast<int>(value), " is no ", what);
  }
  return static_cast<decltype(kInternalLast)>(value);
}

DType computeTypeOf(ElementType type) {
  const DType dtype = convert<ElementType::F64, DType::F64>(type, "element type");
  if (!isFloat(dtype) || dtype == DType::F64) {
    refuse("--dtype ", nameOf(dtype), ": give f32, bf16 or f16");
  }
  return dtype;
}

partita::TrainingOptions toInternal(const TrainingJob& job) {
  partita::TrainingOptions options = {
      .loss = convert<Loss::CausalLm, partita::Loss::CausalLm>(job.loss, "loss"),
      .lossOutput = job.lossOutput,
      .optimizer = convert<Optimizer::None, partita::Optimizer::None>(job.optimizer, "optimizer"),
      .frozen = job.freeze,
      .trainable = job.trainable,
      .dropout = job.dropout,
      .zero = job.zero};
  if (job.recompute) {
    options.recompute =
        convert<Recompute::Full, partita::Recompute::Full>(*job.recompute, "kind of recomputation");
  }
  return options;
}

std::optional<int64_t> positive(const char* flag, std::optional<int64_t> value) {
  if (value && *value < 1) refuse(flag, " ", *value, ": give at least 1");
  return value;
}

partita::GenerationJob toInternal(const GenerationJob& job) {
  return {.maxBatchTokens = positive("--max-batch-tokens", job.maxBatchTokens),
          .maxSequences = positive("--max-sequences", job.maxSequences),
          .maxContext = positive("--max-context", job.maxContext),
          .cacheTokens = positive("--kv-cache-tokens", job.kvCacheTokens)};
}

PipelinePins pipelinePinsOf(const PlanOptions& given) {
  PipelinePins pins = {.stages = positive("--pipeline", given.pipeline),
                       .virtualStages = positive("--virtual-stages", given.virtualStages),
                       .microbatches = positive("--microbatches", given.microbatches)};
  if (given.segment) {
    pins.segment = convert<Segment::Uniform, partita::Segment::Uniform>(*given.segment,
                                                                        "way to cut a pipeline");
  }
  return pins;
}

partita::Options lastingOptions(const detail::ModelSource& source, const PlanOptions& given) {
  partita::Options options;
  options.dims = source.import.dims;
  options.numLabels = source.import.numLabels;
  options.ignoreUnusedWeights = source.import.ignoreUnusedWeights;
  options.weightsAsStored = source.import.weightsAsStored;
  options.modelShards = source.pins;
  options.mode = convert<Mode::DataParallel, partita::Mode::DataParallel>(given.mode, "mode");
  options.memoryLimit = positive("--memory-limit", given.memoryLimit);
  options.train = given.training.has_value();
  options.generate = given.generation || source.import.forGeneration;
  return options;
}

partita::Options withChoices(partita::Options options, const PlanOptions& given) {
  options.devices = positive("--devices", given.devices);
  options.cluster = given.cluster;
  if (given.dtype) options.dtype = computeTypeOf(*given.dtype);
  for (const auto& [name, strategy] : given.shards) {
    options.shards.push_back(name + "=" + detail::toText(strategy));
  }
  options.tensorParallel = positive("--tensor-parallel", given.tensorParallel);
  options.contextParallel = positive("--context-parallel", given.contextParallel);
  options.loadStrategy = given.loadStrategy;
  options.adaptStrategy = given.adaptStrategy;
  if (given.training) options.training = toInternal(*given.training);
  if (given.generation) options.generation = toInternal(*given.generation);
  options.pipeline = pipelinePinsOf(given);
  if (given.timeLimitSeconds && !(*given.timeLimitSeconds > 0)) {
    refuse("--time-limit ", *given.timeLimitSeconds, ": give a time above 0");
  }
  options.timeLimitSeconds = given.timeLimitSeconds;
  return options;
}

void describe(Planned& planned) {
  for (const PlannedOp& op : planned.plan.ops) {
    planned.ops.push_back({op.name, op.kind, op.tuples,
                           convert<Source::Default, OpPlan::Source::Default>(op.source, "source")});
  }
  for (const PlannedTensor& parameter : planned.plan.parameters) {
    planned.parameters.push_back({parameter.name, parameter.shape, parameter.slices});
  }
  for (const PlannedCollective& collective : planned.plan.collectives) {
    planned.collectives.push_back(
        {nameOf(collective.kind), collective.groupSize, collective.bytes, collective.count});
  }
}

// A model where the driver can read it.
class StagedModel {
 public:
  explicit StagedModel(const detail::ModelSource& source)
      : source_(source), path_(source.path.empty() ? beside("model.mlir") : source.path) {
    if (source.path.empty()) writeFileAtomically(path_, source.text);
  }

  const fs::path& path() const { return path_; }
  fs::path beside(const char* name) const { return scratch_.path() / name; }

  void addWeights() const {
    AtomicFile file(beside(detail::kWeightsFile));
    detail::appendWeights(source_.weights, file);
    file.commit();
  }

 private:
  const detail::ModelSource& source_;
  TemporaryFolder scratch_;
  fs::path path_;
};

template <class T>
T valueOf(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  throw Error(absl::IsInvalidArgument(result.status()) ? Error::Kind::Refused : Error::Kind::Failed,
              std::string(result.status().message()));
}

bool isPreset(const Cluster& cluster) { return std::ranges::count(clusterPresets(), cluster) > 0; }

}  // namespace

int64_t Plan::devices() const { return planned_->plan.devices(); }
int64_t Plan::stages() const { return planned_->plan.pipeline.stages; }
int64_t Plan::virtualStages() const { return planned_->plan.pipeline.virtualStages; }
int64_t Plan::microbatches() const { return planned_->plan.pipeline.microbatches; }
const std::vector<OpPlan>& Plan::ops() const { return planned_->ops; }
const std::vector<ParameterPlan>& Plan::parameters() const { return planned_->parameters; }
const std::vector<CollectivePlan>& Plan::collectives() const { return planned_->collectives; }
double Plan::stepSeconds() const { return planned_->plan.stepSeconds; }
int64_t Plan::peakBytes() const { return planned_->plan.peakBytes.total(); }
const std::vector<std::string>& Plan::notes() const { return planned_->notes; }

absl::Status Plan::save(const fs::path& file) const {
  return catchErrors([&] {
    const fs::path& model = planned_->source.path;
    const bool isPartOfFolder = exists(file) && file.extension() != ".strategy";
    if (is_regular_file(model) || (is_directory(model) && isPartOfFolder)) {
      requireApart("the file", file, model, "part of the model");
    }
    saveCheckpoint(planned_->plan, file);
  });
}

absl::StatusOr<Plan> plan(const Model& model, const PlanOptions& options) {
  if (!model.status().ok()) return model.status();
  return catchErrors([&] {
    Planned planned = {detail::sourceOf(model)};
    planned.options = lastingOptions(planned.source, options);
    partita::Options all = withChoices(planned.options, options);
    all.note = [&](const std::string& note) { planned.notes.push_back(note); };
    planned.plan = valueOf(partita::plan(StagedModel(planned.source).path(), all)).plan;
    describe(planned);
    return std::move(planned).finish();
  });
}

absl::Status compile(const Plan& plan, const fs::path& folder, const CompileOptions& options) {
  return catchErrors([&] {
    const Planned& planned = Planned::of(plan);
    const StagedModel model(planned.source);
    if (!options.randomWeights) model.addWeights();

    // A plan that matches its model in full is taken as it is.
    partita::Options all = planned.options;
    all.loadStrategy = model.beside("plan.strategy");
    saveCheckpoint(planned.plan, *all.loadStrategy);
    if (isPreset(planned.plan.cluster)) all.cluster = planned.plan.cluster.name;
    if (options.target) {
      all.target = convert<Target::Cuda, partita::Target::Cuda>(*options.target, "target");
    }
    all.cudaArch = options.cudaArch;
    all.randomWeights = options.randomWeights;
    valueOf(partita::compile(model.path(), folder, all, options.build));
  });
}

}  // namespace partita::v1
