#include "compiler/driver/compiler.h"

#include "base/checkpoints/weight_checkpoint.h"
#include "base/support/text.h"
#include "compiler/driver/graph_summary.h"
#include "compiler/driver/job.h"
#include "compiler/driver/output_folder.h"
#include "compiler/driver/process.h"
#include "compiler/driver/program_folder.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "strategy/formats/checkpoint.h"
#include "strategy/plan/status.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

void refuseOverlap(const OutputFolder& output, const fs::path& folder, const Job& job) {
  for (const fs::path& source : job.sources()) {
    if (!output.holds(source)) continue;
    refuse("-o ", printable(folder.string()), ": holds the model's ", printable(source.string()),
           "; name another folder");
  }
  const std::optional<fs::path>& strategy = job.options().saveStrategy;
  if (strategy && output.holds(*strategy)) {
    refuse("--save-strategy ", printable(strategy->string()), " lies in the folder that -o ",
           "replaces, which gets its own plan.strategy; name a file outside it");
  }
}

}  // namespace

absl::StatusOr<PlanReport> plan(const fs::path& model, const Options& options,
                                bool compareWithBf16) {
  return catchErrors([&] {
    Job job(model, options, Purpose::Planning);
    PlanReport report = {job.plan().plan};
    if (!options.fusion) options.note("the predictions assume fusion, despite --disable fusion");
    if (compareWithBf16 && report.plan.cluster.isGpu() && report.plan.dtype == DType::F32) {
      // A model that does not suit bf16 still has its plan.
      absl::StatusOr<Plan> half = catchErrors([&] { return job.replan(report.plan, DType::BF16); });
      if (half.ok()) report.inBf16 = *std::move(half);
    }
    job.commit();
    return report;
  });
}

absl::StatusOr<Compilation> compile(const fs::path& model, const fs::path& folder,
                                    const Options& options, bool build) {
  return catchErrors([&] {
    Job job(model, options, Purpose::Building);
    if (build) checkCudaArch(job.hardware());
    PlannedGraph planned = job.plan();

    const DeferredSignals signals;
    OutputFolder output(folder);
    refuseOverlap(output, folder, job);
    const backend::Summary step =
        writeFolder(*planned.graph, planned.plan.training, job, output.staging());
    if (planned.plan.training && is_directory(model)) {
      const std::string unusual =
          copyModelFiles(model, options.numLabels, output.staging() / kModelFolder);
      if (!unusual.empty()) {
        options.note(concat("every checkpoint and export will also carry these from ",
                            printable(model.string()), ": ", unusual,
                            "; move out any that are private, and compile again"));
      }
    }
    describeModel(model, job.model(), output.staging());
    if (const ModuleNames names = job.moduleNames(); planned.plan.training && !names.empty()) {
      create_directories(output.staging() / kModelFolder);
      writeFileAtomically(output.staging() / kModelFolder / kModuleNamesFile, toJson(names));
    }
    saveCheckpoint(planned.plan, output.staging() / "plan.strategy");
    if (build) {
      options.note("building the program");
      buildFolders({output.staging()});
    }
    throwIfStopped();
    output.commit({kProgramName, kLibraryName});
    job.commit();
    return Compilation{.plan = std::move(planned.plan),
                       .target = job.hardware().target,
                       .kernels = step.kernels,
                       .launches = step.launches,
                       .collectives = step.collectives,
                       .weightBytes = step.weightBytes,
                       .activationBytes = step.activationBytes};
  });
}

absl::StatusOr<fs::path> programIn(const fs::path& folder) {
  return catchErrors([&] {
    const std::string name = printable(folder.string());
    std::error_code ignored;
    if (!exists(folder / "program.json", ignored)) {
      refuse(name, ": is not a compiled folder; make one with `partita compile MODEL -o DIR`");
    }
    for (const char* file : {kProgramName, kLibraryName}) {
      if (exists(folder / file)) continue;
      refuse(name, ": is not built, and has no ", file, "; compile it without --no-build, or ",
             "build it as its CMakeLists.txt says");
    }
    return absolute(folder / kProgramName);
  });
}

}  // namespace partita
