#include "runtime/cli/mpirun_command.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/support/error.h"
#include "runtime/core/external_ranks.h"

namespace partita::runtime {
namespace {

using Words = std::vector<std::string>;

// What the ranks' libraries read. The rest of the environment may hold secrets, or be true of this
// host only.
constexpr std::string_view kForwardedPrefixes[] = {
    "PARTITA_", "NCCL_", "CUDA_", "CUBLAS",    "CUDNN_", "NVIDIA_TF32_", "NVTX_",
    "UCX_",     "FI_",   "OFI_",  "OPENBLAS_", "OMP_",   "GOMP_",        "SHARP_"};
constexpr std::string_view kForwardedNames[] = {"LD_LIBRARY_PATH", "LD_PRELOAD", "XDG_CACHE_HOME"};

void prefer(const std::string& variable, const char* value) {
  setenv(variable.c_str(), value, /*overwrite=*/0);
}

const char* hostFile() {
  for (const char* variable :
       {"OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"}) {
    if (const char* path = std::getenv(variable); path && *path) return path;
  }
  return nullptr;
}

bool schedulerGivesHosts() {
  return numberInEnvironment("SLURM_JOB_NUM_NODES") > 1 || std::getenv("PBS_NODEFILE") ||
         std::getenv("LSB_MCPU_HOSTS") || std::getenv("PE_HOSTFILE");
}

bool isForwarded(std::string_view name, std::string_view value) {
  // NCCL would take all hosts for one.
  if (name == "NCCL_HOSTID") return false;
  // A scheduler chooses each host's GPUs, and a GPU's own name means nothing elsewhere. An empty
  // list is about this host alone, such as a login node.
  if (name == "CUDA_VISIBLE_DEVICES") {
    return !schedulerGivesHosts() && !value.empty() &&
           value.find_first_not_of("0123456789,") == value.npos;
  }
  return std::ranges::count(kForwardedNames, name) > 0 ||
         std::ranges::any_of(kForwardedPrefixes,
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

// Only names are given, so no value shows in a list of processes.
void forwardEnvironment(Words& words) {
  constexpr const char* kList = "OMPI_MCA_mca_base_env_list";
  const char* given = std::getenv(kList);
  const char* delimiter = std::getenv("OMPI_MCA_mca_base_env_list_delimiter");
  std::string list;
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view setting = *entry, name = setting.substr(0, setting.find('='));
    if (name == setting || !isForwarded(name, setting.substr(name.size() + 1))) continue;
    // Open MPI 4 refuses -x beside that list.
    if (given) {
      list += concat(name, delimiter ? delimiter : ";");
    } else {
      words.insert(words.end(), {"-x", std::string(name)});
    }
  }
  if (given) setenv(kList, (list + given).c_str(), /*overwrite=*/1);
}

// One host needs no network and no ssh.
void keepToThisHost(const std::filesystem::path& sessionFolder) {
  prefer("OMPI_MCA_plm", "isolated");
  prefer("OMPI_MCA_pml", "ob1");
  prefer("OMPI_MCA_btl", "self,vader");
  prefer("OMPI_MCA_oob_tcp_if_include", "lo");
  // Containers often forbid reading another process's memory.
  prefer("OMPI_MCA_btl_vader_single_copy_mechanism", "none");
  // Jobs that start at once race to make and remove the default folder.
  prefer("OMPI_MCA_orte_tmpdir_base", sessionFolder.c_str());
  prefer("PRTE_MCA_prte_tmpdir_base", sessionFolder.c_str());
}

}  // namespace

Words prepareMpirun(int64_t ranks, const std::filesystem::path& sessionFolder) {
  setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", 1);
  setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", 1);
  // In a container, mpirun cannot tell that ranks outnumber cores.
  prefer("OMPI_MCA_mpi_yield_when_idle", "1");
  // A shell's own step holds the allocation, and mpirun's step would wait for it.
  if (std::getenv("SLURM_STEP_ID")) prefer("SLURM_OVERLAP", "1");

  Words words = {"mpirun", "-np", std::to_string(ranks)};
  // A rank bound to one core would run all its BLAS threads there.
  if (!std::getenv("OMPI_MCA_hwloc_base_binding_policy") &&
      !std::getenv("PRTE_MCA_hwloc_default_binding_policy")) {
    words.insert(words.end(), {"--bind-to", "none"});
  }
  if (std::getenv("OMPI_MCA_rmaps_base_mapping_policy") ||
      std::getenv("PRTE_MCA_rmaps_default_mapping_policy")) {
    words.emplace_back("--oversubscribe");
  } else {
    // With --oversubscribe alone, Open MPI 5 puts every rank on the first host.
    words.insert(words.end(), {"--map-by", "slot:OVERSUBSCRIBE"});
  }
  const char* hosts = hostFile();
  if (hosts) words.insert(words.end(), {"--hostfile", hosts});
  if (hosts || schedulerGivesHosts()) {
    forwardEnvironment(words);
  } else {
    keepToThisHost(sessionFolder);
  }
  return words;
}

}  // namespace partita::runtime
