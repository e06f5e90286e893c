#include "compiler/driver/program_folder.h"

#include <cerrno>
#include <cstring>
#include <list>

#include "base/support/error.h"
#include "base/support/file_copy.h"
#include "base/support/text.h"
#include "compiler/driver/machine.h"
#include "compiler/driver/process.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/decoding.h"
#include "passes/partition/partition.h"
#include "passes/plan/simulation/finished_step.h"
#include "passes/plan/simulation/simulator.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using Command = std::vector<std::string>;

// A compiler's first errors say the most.
std::string excerptOf(llvm::StringRef log) {
  constexpr size_t kMostLines = 40, kMostColumns = 400;
  llvm::SmallVector<llvm::StringRef> lines;
  log.split(lines, '\n', -1, /*KeepEmpty=*/false);
  std::string excerpt;
  for (llvm::StringRef line : llvm::ArrayRef(lines).take_front(kMostLines)) {
    excerpt += "\n  " + printable(line.take_front(kMostColumns));
  }
  return lines.size() > kMostLines ? excerpt + "\n  ..." : excerpt;
}

// Build tools bury this cause among their other errors, or crash without naming it.
void checkRoomToBuild(const fs::path& scratch, const std::string& log) {
  constexpr uintmax_t kLeastBytes = 4 << 20;
  for (const int code : {ENOSPC, EDQUOT, EFBIG}) {
    const bool isFull = code == ENOSPC && fs::space(scratch).available < kLeastBytes;
    if (!isFull && log.find(std::strerror(code)) == std::string::npos) continue;
    fail("the generated program cannot be built in ", printable(scratch.parent_path().string()),
         ": ", std::strerror(code), "; free some space there, or set TMPDIR");
  }
}

void runTogether(const std::vector<Command>& commands, const fs::path& scratch) {
  std::list<Subprocess> running;
  for (const Command& command : commands) running.emplace_back(command);
  for (Subprocess& process : running) {
    const Subprocess::Outcome outcome = process.wait();
    if (outcome.status == 0) continue;
    checkRoomToBuild(scratch, outcome.output);
    fail("the generated program did not build. `partita doctor` lists what a build needs, and ",
         "`partita compile --no-build` keeps the source. The build said:",
         excerptOf(outcome.output));
  }
}

}  // namespace

backend::Options backendOptionsOf(const Job& job) {
  const Options& given = job.options();
  return {.target = job.hardware().target,
          .fusion = given.uses(Optimization::Fusion),
          .overlap = given.uses(Optimization::Overlap),
          .cudaGraphs = given.uses(Optimization::CudaGraphs),
          .randomWeights = given.randomWeights,
          .model = job.model()};
}

backend::Summary writeFolder(mlir::ModuleOp graph, const std::optional<TrainingJob>& training,
                             const Job& job, const fs::path& folder) {
  const Hardware& hardware = job.hardware();
  const bool isCuda = hardware.target == Target::Cuda;
  job.source().requireUnchanged();
  backend::Options options = backendOptionsOf(job);
  options.heldWeights = piecesOf(job.source().heldWeights());
  passes::choosePartsFor(graph, hardware.cluster, job.options(), options);
  passes::buildStep(graph, training, options);
  if (!job.keepsRowsApart()) {
    options.batchRows = 0;
    if (options.training) options.training->mayPad = false;
  }
  passes::runPasses(graph, passes::partitionPasses());
  const backend::Summary summary = backend::writeProgram(graph, options, folder);
  const CostModel model(hardware.cluster, ir::meshOf(graph), ir::pipelineOf(graph).stages);
  writeFileAtomically(folder / kLaunchListName, toJson(passes::listLaunches(summary, model)));
  if (const auto rules = job.model()->getAttrOfType<mlir::StringAttr>(ir::kDecodingAttr)) {
    writeFileAtomically(folder / kDecodingRulesName, rules.str());
  }

  std::string settings = concat("set(PARTITA_TARGET ", nameOf(hardware.target), ")\n");
  if (isCuda) settings += concat("set(PARTITA_CUDA_ARCH ", hardware.cudaArch, ")\n");
  writeFileAtomically(folder / "settings.cmake", settings);
  const Installation installation = Installation::ofThisProcess();
  copyFolder(installation.folderTemplate(), folder);
  if (isCuda) copyFolder(installation.cudaTemplate(), folder);
  return summary;
}

void buildFolders(const std::vector<fs::path>& folders, const fs::path& scratchParent) {
  if (!findOnPath("cmake")) fail("building needs cmake on the PATH; install it, or use --no-build");
  const TemporaryFolder scratch(scratchParent.empty() ? fs::temp_directory_path() : scratchParent);
  const auto buildFolder = [&](size_t index) { return scratch.path() / concat("build", index); };
  const std::string generator = findOnPath("ninja") ? "Ninja" : "Unix Makefiles";
  const fs::path prebuilt = Installation::ofThisProcess().prebuiltRuntime();
  std::vector<Command> configure, build;
  for (size_t index = 0; index < folders.size(); ++index) {
    // Build tools misread paths with characters such as ; and #.
    const fs::path source = scratch.path() / concat("source", index);
    create_directory_symlink(absolute(folders[index]), source);
    configure.push_back({"cmake", "-S", source, "-B", buildFolder(index), "-G", generator,
                         "-DPARTITA_PREBUILT=" + prebuilt.string()});
    build.push_back({"cmake", "--build", buildFolder(index), "--parallel"});
  }
  runTogether(configure, scratch.path());
  runTogether(build, scratch.path());
  for (size_t index = 0; index < folders.size(); ++index) {
    for (const char* name : {kProgramName, kLibraryName}) {
      copyFile(buildFolder(index) / name, folders[index] / name);
    }
  }
}

}  // namespace partita
