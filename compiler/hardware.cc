#include "compiler/hardware.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "compiler/machine.h"
#include "strategy/formats/cluster_file.h"

namespace partita {
namespace {

constexpr int kOldestArch = 80;  // The first with bf16.
// For the driver and the collectives' buffers, as in the presets.
constexpr int64_t kReservedBytes = int64_t{2} << 30;

struct Choice {
  Cluster cluster;
  std::string reason;  // Empty if the user named it.
};

int numberOf(const std::string& arch) {
  const size_t digits = std::min(arch.find_first_not_of("0123456789"), arch.size());
  const std::string suffix = arch.substr(digits);
  const bool isWellFormed = (digits == 2 || digits == 3) && arch[0] != '0' &&
                            (suffix.empty() || suffix == "a" || suffix == "f");
  if (!isWellFormed || std::stoi(arch) < kOldestArch) {
    refuse("--cuda-arch ", printable(arch), ": give an architecture of ", kOldestArch,
           " or later, such as 90 for an H100");
  }
  return std::stoi(arch);
}

Cluster nearestPreset(int arch) { return clusterNamed(arch >= 90 ? "h100" : "a100"); }

Choice clusterOf(const Gpu& gpu) {
  const std::string name = absl::AsciiStrToLower(gpu.name);
  for (const Cluster& preset : clusterPresets()) {
    const bool hasItsMemory = gpu.memoryBytes >= preset.memoryBytes / 10 * 9;
    if (preset.cudaArch == gpu.arch && name.find(preset.name) != std::string::npos &&
        hasItsMemory) {
      return {preset, concat("this machine has an ", gpu.name)};
    }
  }
  Choice choice = {nearestPreset(gpu.arch)};
  choice.reason = concat("this machine's GPU, at the speeds of ", choice.cluster.name);
  choice.cluster.name = gpu.name;
  choice.cluster.cudaArch = gpu.arch;
  choice.cluster.peakF32FlopsPerSecond = choice.cluster.peakHalfFlopsPerSecond = 0;
  if (gpu.memoryBytes > kReservedBytes)
    choice.cluster.memoryBytes = gpu.memoryBytes - kReservedBytes;
  return choice;
}

Choice machineAtHand(bool wantsCuda) {
  const std::vector<Gpu> gpus = findGpus();
  std::string lack;
  if (gpus.empty()) {
    lack = "this machine has no GPU";
  } else if (gpus[0].arch < kOldestArch) {
    lack = concat("this machine's ", gpus[0].name, " is older than sm_", kOldestArch);
  } else if (!wantsCuda && !Installation::ofThisProcess().has(Target::Cuda)) {
    lack = "this Partita was built without CUDA";
  } else {
    return clusterOf(gpus[0]);
  }
  return {clusterNamed(wantsCuda ? "h100" : "cpu"), lack};
}

// A preset's name is never taken for a file's.
Cluster namedCluster(const std::string& name) {
  std::string presets;
  for (const Cluster& preset : clusterPresets()) {
    if (preset.name == name) return preset;
    presets += (presets.empty() ? "" : ", ") + preset.name;
  }
  std::error_code ignored;
  if (std::filesystem::exists(name, ignored)) return readClusterFile(name);
  refuse("--cluster ", printable(name), ": there is no such cluster or file; use one of ", presets,
         ", or a cluster file such as `partita calibrate` writes");
}

Choice chooseCluster(const Options& options, const Cluster* loaded, Purpose purpose) {
  const bool wantsCuda = options.target == Target::Cuda || options.cudaArch;
  if (options.cluster) {
    Cluster cluster = namedCluster(*options.cluster);
    if (wantsCuda && !cluster.isGpu()) {
      refuse("--cluster ", printable(*options.cluster), " has no GPUs, but ",
             options.cudaArch ? "--cuda-arch" : "--target cuda", " needs them; leave one out");
    }
    return {std::move(cluster), ""};
  }
  if (options.target == Target::Cpu) return {clusterNamed("cpu"), "from --target"};
  if (loaded && (loaded->isGpu() || !wantsCuda)) return {*loaded, "from --load-strategy"};
  if (options.cudaArch) return {nearestPreset(numberOf(*options.cudaArch)), "from --cuda-arch"};
  if (purpose == Purpose::Planning) return {clusterNamed("h100"), "the default"};
  return machineAtHand(wantsCuda);
}

}  // namespace

Hardware chooseHardware(const Options& options, const Cluster* loaded, Purpose purpose) {
  if (options.cudaArch) {
    numberOf(*options.cudaArch);
    if (options.target == Target::Cpu) {
      refuse("--cuda-arch ", *options.cudaArch, " does not go with --target cpu; leave one out");
    }
  }
  Choice choice = chooseCluster(options, loaded, purpose);
  Hardware hardware = {std::move(choice.cluster)};
  hardware.target = options.target.value_or(hardware.cluster.isGpu() ? Target::Cuda : Target::Cpu);
  if (hardware.target == Target::Cuda) {
    hardware.cudaArch = options.cudaArch.value_or(std::to_string(hardware.cluster.cudaArch));
  }
  std::string taken = "cluster " + printable(hardware.cluster.name);
  if (!choice.reason.empty()) taken += " (" + choice.reason + ")";
  if (purpose == Purpose::Building) {
    taken += concat(", target ", nameOf(hardware.target));
    if (hardware.target == Target::Cuda) taken += " for sm_" + hardware.cudaArch;
  }
  options.note(taken);
  const int64_t described = hardware.cluster.devices;
  if (described > 0 && options.devices > described) {
    options.note(concat("--devices ", *options.devices, " is more than the cluster's ", described,
                        "; the others are taken to be alike, and on its last link"));
  }
  return hardware;
}

void checkCudaArch(const Hardware& hardware) {
  if (hardware.target != Target::Cuda) return;
  const std::set<int> known = Installation::ofThisProcess().cudaArchs();
  if (known.empty() || known.contains(numberOf(hardware.cudaArch))) return;
  refuse("nvcc cannot build for sm_", hardware.cudaArch, "; give --cuda-arch one of ",
         absl::StrJoin(known.lower_bound(kOldestArch), known.end(), ", "));
}

}  // namespace partita
