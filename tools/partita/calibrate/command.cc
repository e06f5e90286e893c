#include "tools/partita/calibrate/command.h"

#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <fstream>

#include "absl/strings/str_split.h"

#include "base/support/files.h"
#include "base/support/numbers.h"
#include "base/support/text.h"
#include "compiler/driver/hardware.h"
#include "compiler/driver/machine.h"
#include "compiler/driver/process.h"
#include "runtime/core/external_ranks.h"
#include "strategy/formats/cluster_file.h"
#include "tools/partita/calibrate/fit.h"
#include "tools/partita/commands.h"

namespace partita::calibrate {
namespace {

constexpr const char* kFooter =
    R"(It takes about ten seconds. Other work on the machine spoils the figures. CPU ranks share the
cores, so give as many --devices as your jobs will have.

Example:
  partita calibrate -o here.json && partita plan model.onnx --cluster here.json --devices 2)";

constexpr int64_t kMostRanks = 4096, kDefaultCpuRanks = 2;

struct Arguments {
  std::optional<std::string> help;
  std::optional<std::string> output;
  std::optional<int64_t> devices;
  std::optional<Target> target;
};

Arguments parse(const std::vector<std::string>& words) {
  using cli::Text;
  Arguments arguments;
  CLI::App app(
      "Measures this machine's products, memory and links, and writes a cluster file for "
      "--cluster.",
      "partita calibrate");
  app.footer(kFooter)->allow_extras();
  cli::Flags flags(app, "Options");
  flags.once("-o,--output", "FILE", "Where to write it (default: standard output)",
             [&](Text text) { arguments.output = text; });
  flags.once("--devices", "N", "How many ranks work at once (default: every GPU, or 2 on the CPU)",
             [&](Text text) { arguments.devices = parseCount(text, 1, kMostRanks); });
  const Syntax<Target> targets = syntax::choice<Target>();
  flags.once("--target", targets.spelling.placeholder, "Default: cuda if there is a GPU",
             [&](Text text) { arguments.target = cli::valueIn(targets, text); });
  arguments.help = cli::parseWords(app, words);
  if (!arguments.help && !app.remaining().empty()) {
    refuse("unexpected argument ", printable(app.remaining().front()),
           "; see `partita calibrate --help`");
  }
  return arguments;
}

int64_t hostMemoryBytes() {
  const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  int64_t limit = 0;
  std::ifstream("/sys/fs/cgroup/memory.max") >> limit;
  return limit > 0 ? std::min(limit, physical) : physical;
}

calibration::Measurements runProbe(Target target, int64_t devices, std::ostream& notes) {
  const std::filesystem::path probe = Installation::ofThisProcess().probe(target);
  if (!exists(probe)) {
    fail("this Partita has no ", nameOf(target), " runtime to measure with; see `partita doctor`");
  }
  const DeferredSignals deferred;
  const Subprocess::Outcome outcome = Subprocess({probe, std::to_string(devices)}).wait();
  std::optional<calibration::Measurements> measured;
  std::string rest;
  const std::vector<std::string> lines = absl::StrSplit(outcome.output, '\n', absl::SkipEmpty());
  for (const std::string& line : lines) {
    constexpr std::string_view kErrorPrefix = "error: ";
    if (line.starts_with(calibration::kReportPrefix)) {
      measured = nlohmann::json::parse(line.substr(calibration::kReportPrefix.size()))
                     .get<calibration::Measurements>();
    } else if (line.starts_with("note: ")) {
      notes << line << '\n';
    } else if (line.starts_with(kErrorPrefix)) {
      const bool isRefusal = outcome.status == static_cast<int>(Error::Kind::Refused);
      throw Error(isRefusal ? Error::Kind::Refused : Error::Kind::Failed,
                  line.substr(kErrorPrefix.size()));
    } else {
      rest += " " + printable(line);
    }
  }
  if (outcome.status != 0 || !measured) {
    fail("measuring ended with status ", outcome.status, rest.empty() ? "" : ":", rest);
  }
  return *measured;
}

std::string calibrate(const Arguments& arguments, std::ostream& notes) {
  Options options;
  options.target = arguments.target;
  const Hardware hardware = chooseHardware(options, nullptr, Purpose::Building, ignoreNote);
  const bool isCuda = hardware.target == Target::Cuda;
  const auto gpus = static_cast<int64_t>(isCuda ? findGpus().size() : 0);
  if (isCuda && gpus == 0) {
    refuse("--target cuda: this machine has no GPU to measure; plan with a preset such as ",
           "--cluster h100, or give --target cpu");
  }
  const int64_t devices = arguments.devices.value_or(isCuda ? gpus : kDefaultCpuRanks);
  notes << concat("note: measuring ", devices, " ", nameOf(hardware.target),
                  devices == 1 ? " rank\n" : " ranks\n");
  if (double load = 0; !isCuda && getloadavg(&load, 1) == 1 && load >= 1) {
    notes << concat("note: the machine's load is ", std::lround(load),
                    "; if other work is running, the figures will be too slow\n");
  }
  const calibration::Measurements measured = runProbe(hardware.target, devices, notes);

  Cluster cluster = fitCluster(hardware.cluster, measured);
  cluster.name = "calibrated " + cluster.name;
  cluster.devices = devices;
  if (!isCuda) cluster.memoryBytes = hostMemoryBytes() / measured.ranksOnHost;
  const char* remark =
      devices == 1 ? "// One device has no links to measure; these are a preset's.\n" : "";
  return concat("// Measured by `partita calibrate`.\n", remark, toClusterFile(cluster));
}

}  // namespace

void runCommand(const std::vector<std::string>& words, std::ostream& out, std::ostream& notes) {
  const Arguments arguments = parse(words);
  if (arguments.help) {
    out << *arguments.help;
    return;
  }
  if (runtime::externalRankCount()) {
    refuse("`partita calibrate` starts its own ranks; run it once, without mpirun or srun");
  }
  if (!arguments.output) {
    out << calibrate(arguments, notes);
    return;
  }
  // A path that cannot be written is refused before the wait.
  AtomicFile file(*arguments.output);
  file.append(calibrate(arguments, notes));
  file.commit();
  out << "Wrote " << printable(*arguments.output) << "; give it to --cluster\n";
}

}  // namespace partita::calibrate
