#include "compiler/driver/compile_folder.h"

#include "llvm/ADT/ScopeExit.h"

#include "base/checkpoints/weight_checkpoint.h"
#include "base/program/prediction.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/driver/generation_job.h"
#include "compiler/driver/graph_summary.h"
#include "compiler/driver/measured_plan.h"
#include "compiler/driver/output_folder.h"
#include "compiler/driver/process.h"
#include "compiler/driver/program_folder.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "passes/plan/facts/launch_owners.h"
#include "passes/plan/simulation/simulator.h"
#include "strategy/formats/checkpoint.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

void refuseOverlap(const OutputFolder& output, const fs::path& folder, const Job& job) {
  for (const fs::path& file : job.source().files()) {
    if (!output.holds(file)) continue;
    refuse("-o ", printable(folder.string()), ": holds the model's ", printable(file.string()),
           "; name another folder");
  }
  const std::optional<fs::path>& strategy = job.options().saveStrategy;
  if (strategy && output.holds(*strategy)) {
    refuse("--save-strategy ", printable(strategy->string()), " lies in the folder that -o ",
           "replaces, which gets its own plan.strategy; name a file outside it");
  }
}

// What the weight checkpoints of a training run carry, so that they can be exported.
void addModelFiles(const Job& job, const fs::path& folder) {
  const fs::path& model = job.source().path();
  if (formatOf(model) == ModelFormat::HuggingFace) {
    const std::string unusual = copyModelFiles(model, job.options().numLabels, folder);
    if (unusual.empty()) return;
    job.note(concat("every checkpoint and export will also carry these from ", job.source().name(),
                    ": ", unusual, "; move out any that are private, and compile again"));
    return;
  }
  const ImportedModel& imported = job.source().imported();
  const ModuleNames names = imported.onnx    ? imported.onnx->moduleNames
                            : imported.torch ? imported.torch->moduleNames
                                             : ModuleNames();
  if (names.empty()) return;
  create_directories(folder);
  writeFileAtomically(folder / kModuleNamesFile, toJson(names));
}

Prediction predictionOf(const backend::Summary& step, const Plan& plan,
                        const std::optional<ProgramGeneration>& generation) {
  Prediction prediction{plan.cluster.name, plan.stepSeconds};
  const LaunchList listed =
      passes::listLaunches(step, CostModel(plan.cluster, plan.mesh, plan.pipeline.stages));
  const int64_t workspaces =
      plan.peakBytes.total() - step.weightBytes - step.activationBytes - ncclBytesOf(step, plan);
  for (auto [stage, launches] : llvm::zip_equal(step.stages, listed)) {
    double seconds = 0;
    for (auto [launch, own] : llvm::zip_equal(stage.launches, launches)) {
      if (passes::computes(launch))
        seconds += static_cast<double>(own.turns) * own.predictedSeconds;
    }
    prediction.stages.push_back({seconds, stage.weightBytes + stage.activationBytes + workspaces});
  }
  if (!generation) return prediction;
  // The launches are those of one token, and the plan's times those of a whole batch.
  prediction.stages.front().computeSeconds = plan.stepSeconds - plan.communicationSeconds;
  const passes::StepSizes sizes =
      decodingSizes(*generation, generation->maxSequences, generation->cachePages);
  prediction.sequences = sizes.sequences;
  prediction.context =
      std::min(sizes.listedPages / sizes.sequences * kPageTokens, generation->maxContext);
  return prediction;
}

}  // namespace

Compilation compileFolder(const Job& job, PlannedGraph planned, const fs::path& folder, bool build,
                          llvm::function_ref<void()> afterwards, std::mutex* held,
                          const fs::path& scratchParent) {
  const DeferredSignals signals;
  OutputFolder output(folder);
  refuseOverlap(output, folder, job);
  const backend::Summary step =
      writeFolder(*planned.graph, planned.plan.training, job, output.staging());
  writeFileAtomically(output.staging() / kPredictionName,
                      toJson(predictionOf(step, planned.plan, ir::generationOf(*planned.graph))));
  if (planned.plan.training) addModelFiles(job, output.staging() / kModelFolder);
  describeModel(job.source(), output.staging());
  saveStrategyCheckpoint(planned.plan, output.staging() / "plan.strategy");
  if (build) {
    job.note("building the program");
    if (held != nullptr) held->unlock();
    const llvm::scope_exit takeBack([held] {
      if (held != nullptr) held->lock();
    });
    buildFolders({output.staging()}, scratchParent);
  }
  throwIfStopped();
  output.commit({kProgramName, kLibraryName});
  if (afterwards) afterwards();
  return {.plan = std::move(planned.plan),
          .target = job.hardware().target,
          .kernels = step.kernels,
          .launches = step.launches,
          .collectives = step.collectives,
          .weightBytes = step.weightBytes,
          .activationBytes = step.activationBytes};
}

}  // namespace partita
