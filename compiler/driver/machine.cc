#include "compiler/driver/machine.h"

#include <dlfcn.h>
#include <link.h>

#include <cmath>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "base/support/files.h"
#include "base/support/text.h"
#include "compiler/driver/compiler.h"
#include "compiler/driver/process.h"
#include "strategy/plan/status.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

std::string locate(const std::string& program) { return findOnPath(program).value_or("").string(); }

// The file, of a name that starts with `start`, which Partita's build found and which is still
// there.
std::string findPrebuiltWith(const Installation& installation, const std::string& start) {
  const fs::path list = installation.prebuiltRuntime() / "Prebuilt.cmake";
  if (!exists(list)) return "";
  const std::vector<std::string> words = absl::StrSplit(readFile(list), absl::ByAnyChar("\";"));
  for (const fs::path path : words) {
    if (path.is_absolute() && path.filename().string().starts_with(start) && exists(path)) {
      return path.string();
    }
  }
  return "";
}

std::string describe(const std::vector<Gpu>& gpus) {
  if (gpus.empty()) return "";
  return concat(gpus.size(), " x ", gpus[0].name, " (sm_", gpus[0].arch, ", ",
                formatBytes(gpus[0].memoryBytes), ")");
}

// An entry that is no index here, such as a GPU's own name, stands for the next one listed.
std::vector<Gpu> keepVisible(const std::vector<Gpu>& gpus, absl::string_view visible) {
  std::vector<Gpu> kept;
  for (absl::string_view entry : absl::StrSplit(visible, ',', absl::SkipEmpty())) {
    size_t index = 0;
    if (entry.front() == '-' || kept.size() == gpus.size()) break;
    kept.push_back(
        gpus[absl::SimpleAtoi(entry, &index) && index < gpus.size() ? index : kept.size()]);
  }
  return kept;
}

std::vector<Requirement> requirements() {
  const Installation installation = Installation::ofThisProcess();
  const auto runtime = [&](Target target) {
    return installation.has(target) ? installation.prebuiltRuntime().string() : "";
  };
  const auto cudaPart = [&](const std::string& name, const std::string& file) {
    std::string found = findPrebuiltWith(installation, file);
    if (!installation.has(Target::Cuda) && file == "nvcc") found = locate(file);
    return Requirement{name, found, "no CUDA program can be built; install it and rebuild Partita"};
  };
  const std::string noBuild = "only `plan` and `compile --no-build` work; install ";
  const char* compiler = std::getenv("CXX");
  const std::string ninja = locate("ninja");
  std::vector<Requirement> all = {
      {"CMake", locate("cmake"), noBuild + "cmake"},
      {"Ninja or Make", ninja.empty() ? locate("make") : ninja, noBuild + "ninja-build"},
      {"C++ compiler", compiler && *compiler ? compiler : locate("c++"), noBuild + "g++"},
      {"MPI library", findPrebuiltWith(installation, "libmpi"), noBuild + "libopenmpi-dev"},
      {"libzip", findPrebuiltWith(installation, "libzip"), noBuild + "libzip-dev"},
      {"libdeflate", findPrebuiltWith(installation, "libdeflate"), noBuild + "libdeflate-dev"},
      {"mpirun", locate("mpirun"), "programs cannot start several ranks; install openmpi-bin"},
      {"CPU runtime", runtime(Target::Cpu), "only `plan` works; build or install Partita again"},
      {"oneDNN", findPrebuiltWith(installation, "libdnnl"),
       "no CPU program can be built; install libdnnl-dev"},
      {"CUDA runtime", runtime(Target::Cuda),
       "no --target cuda; install the CUDA toolkit, NCCL and cuDNN, then build Partita again"},
      cudaPart("nvcc", "nvcc")};
  if (installation.has(Target::Cuda)) {
    all.push_back(cudaPart("cuBLASLt", "libcublasLt"));
    all.push_back(cudaPart("NCCL", "libnccl"));
    all.push_back({"cuDNN", findPrebuiltWith(installation, "libcudnn"),
                   "attention on GPUs is slower; install cuDNN 9, then build Partita again"});
  }
  all.push_back({"GPU", describe(findGpus()),
                 "CUDA programs cannot run here, and the default target is cpu"});
  return all;
}

}  // namespace

Installation Installation::ofThisProcess() {
  Dl_info symbol = {};
  link_map* file = nullptr;
  dladdr1(reinterpret_cast<void*>(&locate), &symbol, reinterpret_cast<void**>(&file),
          RTLD_DL_LINKMAP);
  const bool isLibrary = file != nullptr && *file->l_name != '\0';
  const fs::path code =
      isLibrary ? fs::canonical(file->l_name) : fs::read_symlink("/proc/self/exe");
  return {code.parent_path().parent_path()};
}

bool Installation::has(Target target) const {
  return exists(folderTemplate() / "CMakeLists.txt") &&
         (target == Target::Cpu || is_directory(cudaTemplate()));
}

std::set<int> Installation::cudaArchs() const {
  const std::string nvcc = findPrebuiltWith(*this, "nvcc");
  if (nvcc.empty()) return {};
  const std::string listing = Subprocess({nvcc, "--list-gpu-code"}).wait().output;
  std::set<int> archs;
  for (absl::string_view line : absl::StrSplit(listing, '\n')) {
    int arch = 0;
    if (absl::ConsumePrefix(&line, "sm_") && absl::SimpleAtoi(line, &arch)) archs.insert(arch);
  }
  return archs;
}

std::vector<Gpu> findGpus() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible && (*visible == '\0' || *visible == '-')) return {};
  if (!findOnPath("nvidia-smi")) return {};
  const Subprocess::Outcome listing =
      Subprocess({"nvidia-smi", "--query-gpu=name,compute_cap,memory.total",
                  "--format=csv,noheader,nounits"})
          .wait();
  if (listing.status != 0) return {};
  std::vector<Gpu> gpus;
  for (absl::string_view line : absl::StrSplit(listing.output, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, ", ");
    double capability = 0;
    int64_t mebibytes = 0;
    if (fields.size() != 3 || !absl::SimpleAtod(fields[1], &capability)) continue;
    // A GPU that shares the host's memory reports none.
    if (!absl::SimpleAtoi(fields[2], &mebibytes)) mebibytes = 0;
    gpus.push_back(
        {printable(fields[0]), static_cast<int>(std::lround(capability * 10)), mebibytes << 20});
  }
  return visible ? keepVisible(gpus, visible) : gpus;
}

absl::StatusOr<std::vector<Requirement>> examineMachine() { return catchErrors(requirements); }

}  // namespace partita
