#include "compiler/driver/compiler.h"

#include "base/checkpoints/output_paths.h"
#include "base/support/text.h"
#include "compiler/driver/compile_folder.h"
#include "compiler/driver/job_commands.h"
#include "compiler/driver/program_folder.h"
#include "compiler/import/hugging_face/model_files.h"
#include "compiler/verify/verify.h"
#include "strategy/formats/checkpoint.h"
#include "strategy/plan/status.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

void requireApartFromInputs(const fs::path& path, const Job& job) {
  for (const fs::path& file : job.source().files()) {
    std::error_code absent;
    if (!equivalent(file, path, absent)) continue;
    refuse("--save-strategy ", printable(path.string()),
           " is part of the model; name another file");
  }
  const auto avoid = [&](const fs::path& input, const char* what) {
    if (is_regular_file(input)) requireApart("--save-strategy", path, input, what);
  };
  for (const fs::path& file : hugging_face::namedCompanions(job.source().path()))
    avoid(file, "part of the model");
  avoid(job.options().loadStrategy.value_or(""), "the file of --load-strategy");
  avoid(job.options().cluster.value_or(""), "the file of --cluster");
  requireOutsideCheckpoints("--save-strategy", path);
}

// Plans, and writes the file of --save-strategy. A bad path is refused before the search, and the
// file is seen only once the whole command has succeeded.
class Planning {
 public:
  explicit Planning(const Job& job, bool finishesRecipes = false) {
    if (const std::optional<fs::path>& path = job.options().saveStrategy) {
      requireApartFromInputs(*path, job);
      file_.emplace(*path);
    }
    planned = job.plan(finishesRecipes);
    if (file_) file_->append(encodeStrategyCheckpoint(planned.plan));
  }

  void commit() {
    if (file_) file_->commit();
  }

  PlannedGraph planned;

 private:
  std::optional<AtomicFile> file_;
};

}  // namespace

PlanReport planJob(const Job& job, bool compareWithBf16) {
  Planning planning(job, /*finishesRecipes=*/true);
  PlanReport report = {std::move(planning.planned.plan)};
  if (!job.options().uses(Optimization::Fusion)) {
    job.note("the search assumes fusion, despite --disable fusion");
  }
  if (compareWithBf16 && report.plan.cluster.isGpu() && report.plan.dtype == DType::F32) {
    // A model that does not suit bf16 still has its plan.
    absl::StatusOr<Plan> half = catchErrors([&] { return job.replan(report.plan, DType::BF16); });
    if (half.ok()) report.inBf16 = *std::move(half);
  }
  planning.commit();
  return report;
}

Compilation compileJob(const Job& job, const fs::path& folder, bool build,
                       const fs::path& scratchParent) {
  if (build) checkCudaArch(job.hardware());
  Planning planning(job);
  return compileFolder(
      job, std::move(planning.planned), folder, build, [&] { planning.commit(); }, nullptr,
      scratchParent);
}

absl::StatusOr<PlanReport> plan(const Call& call, bool compareWithBf16) {
  return catchErrors([&] {
    const Job job(ModelSource(call.model), call.options, Purpose::Planning, call.note);
    return planJob(job, compareWithBf16);
  });
}

absl::StatusOr<Compilation> compile(const Call& call, const fs::path& folder, bool build) {
  return catchErrors([&] {
    const Job job(ModelSource(call.model), call.options, Purpose::Building, call.note);
    return compileJob(job, folder, build);
  });
}

absl::StatusOr<Verification> verify(const Call& call, const std::optional<fs::path>& inputs) {
  return catchErrors([&] {
    const Job job(ModelSource(call.model), call.options, Purpose::Building, call.note);
    requireVerifiable(job);
    Planning planning(job);
    Verification verification = verifyPlan(job, planning.planned, inputs);
    planning.commit();
    return verification;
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
