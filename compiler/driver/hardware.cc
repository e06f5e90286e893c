#include "compiler/driver/hardware.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "compiler/driver/machine.h"
#include "strategy/formats/cluster_file.h"

namespace partita {
namespace {

constexpr int kOldestArch = 80;  // The first with bf16.
// For the driver and the libraries' code, as in the presets.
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

// Of the common cards of an architecture, one with little memory.
Cluster nearestPreset(int arch) {
  constexpr std::pair<int, const char*> kFromArch[] = {
      {110, "rtx5090"}, {100, "b200"}, {90, "h100"}, {89, "rtx4090"}, {86, "rtx3090"}};
  for (const auto& [first, name] : kFromArch) {
    if (arch >= first) return clusterNamed(name);
  }
  return clusterNamed("a100");
}

// An NVL card has a bridge to one neighbour at most.
bool hasNvlink(const std::string& name, int arch) {
  if (absl::StrContains(name, "pcie") || name.ends_with("nvl")) return false;
  return absl::StrContains(name, "sxm") || (arch >= 90 && arch < 110);
}

Choice clusterOf(const Gpu& gpu) {
  const std::string name = absl::StrReplaceAll(absl::AsciiStrToLower(gpu.name), {{" ", ""}});
  const auto isIts = [&](const Cluster& preset) {
    return preset.cudaArch == gpu.arch && absl::StrContains(name, preset.name);
  };
  const auto named = std::ranges::find_if(clusterPresets(), isIts);
  const bool isNamed = named != clusterPresets().end();
  const Cluster preset = isNamed ? *named : nearestPreset(gpu.arch);
  Cluster own = preset;
  if (!hasNvlink(name, gpu.arch)) own.links = clusterNamed("l40s").links;
  const bool hasItsMemory =
      std::abs(gpu.memoryBytes - kReservedBytes - preset.memoryBytes) <= kReservedBytes / 2;
  if (isNamed && hasItsMemory && own == preset) return {preset, "this machine has an " + gpu.name};

  own.name = gpu.name;
  own.cudaArch = gpu.arch;
  own.peakF32FlopsPerSecond = own.peakHalfFlopsPerSecond = 0;
  if (gpu.memoryBytes > kReservedBytes) own.memoryBytes = gpu.memoryBytes - kReservedBytes;
  return {own,
          concat("this machine's GPU, on ", own.links[0].name, ", at the speeds of ", preset.name)};
}

// Of the GPUs that a job would take, the one with the least memory.
std::optional<Gpu> gpuAtHand(const Options& options) {
  std::vector<Gpu> gpus = findGpus();
  if (gpus.empty()) return std::nullopt;
  gpus.resize(std::clamp<int64_t>(options.devices.value_or(1), 1, std::ssize(gpus)));
  return std::ranges::min(gpus, {}, &Gpu::memoryBytes);
}

Choice clusterOfArch(const Options& options, Purpose purpose) {
  const int arch = numberOf(*options.cudaArch);
  const std::optional<Gpu> gpu = purpose == Purpose::Building ? gpuAtHand(options) : std::nullopt;
  if (gpu && gpu->arch == arch) return clusterOf(*gpu);
  return {nearestPreset(arch), "from --cuda-arch"};
}

Choice machineAtHand(const Options& options, bool wantsCuda) {
  const std::optional<Gpu> gpu = gpuAtHand(options);
  std::string lack;
  if (!gpu) {
    lack = "this machine has no GPU";
  } else if (gpu->arch < kOldestArch) {
    lack = concat("this machine's ", gpu->name, " is older than sm_", kOldestArch);
  } else if (!wantsCuda && !Installation::ofThisProcess().has(Target::Cuda)) {
    lack = "this Partita was built without CUDA";
  } else {
    return clusterOf(*gpu);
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
  if (options.cluster) return {namedCluster(*options.cluster), ""};
  if (options.target == Target::Cpu) return {clusterNamed("cpu"), "from --target"};
  if (loaded && (loaded->isGpu() || !wantsCuda)) return {*loaded, "from --load-strategy"};
  if (options.cudaArch) return clusterOfArch(options, purpose);
  if (purpose == Purpose::Planning) return {clusterNamed("h100"), "the default"};
  return machineAtHand(options, wantsCuda);
}

}  // namespace

Hardware hardwareFor(Cluster cluster, const v1::CompileOptions& options) {
  if (options.cudaArch) {
    numberOf(*options.cudaArch);
    if (options.target == Target::Cpu) {
      refuse("--cuda-arch ", *options.cudaArch, " does not go with --target cpu; leave one out");
    }
  }
  if (!cluster.isGpu() && (options.target == Target::Cuda || options.cudaArch)) {
    refuse("--cluster ", printable(cluster.name), " has no GPUs, but ",
           options.cudaArch ? "--cuda-arch" : "--target cuda", " needs them; leave one out");
  }
  Hardware hardware = {std::move(cluster)};
  hardware.target = options.target.value_or(hardware.cluster.isGpu() ? Target::Cuda : Target::Cpu);
  if (hardware.target == Target::Cuda) {
    hardware.cudaArch = options.cudaArch.value_or(std::to_string(hardware.cluster.cudaArch));
  }
  return hardware;
}

Hardware chooseHardware(const Options& options, const Cluster* loaded, Purpose purpose,
                        const Notes& note) {
  const Choice choice = chooseCluster(options, loaded, purpose);
  Hardware hardware = hardwareFor(choice.cluster, options);
  std::string taken = "cluster " + printable(hardware.cluster.name);
  if (!choice.reason.empty()) taken += " (" + choice.reason + ")";
  if (purpose == Purpose::Building) {
    taken += concat(", target ", nameOf(hardware.target));
    if (hardware.target == Target::Cuda) taken += " for sm_" + hardware.cudaArch;
  }
  note(taken);
  const int64_t described = hardware.cluster.devices;
  if (described > 0 && options.devices > described) {
    note(concat("--devices ", *options.devices, " is more than the cluster's ", described,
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
