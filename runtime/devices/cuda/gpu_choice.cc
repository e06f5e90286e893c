#include "runtime/devices/cuda/gpu_choice.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <span>
#include <string>

#include "base/support/text.h"
#include "runtime/devices/cuda/handles.h"

namespace partita::runtime {
namespace {

// A scheduler may show each rank other GPUs, so their numbers say nothing.
using GpuId = std::array<char, sizeof(cudaUUID_t)>;

struct VisibleGpus {
  int count = 0;
  std::array<GpuId, 64> ids = {};
};

cudaDeviceProp propertiesOf(int number) {
  cudaDeviceProp properties = {};
  checkCuda(cudaGetDeviceProperties(&properties, number), "cudaGetDeviceProperties");
  return properties;
}

void requireUsable(cudaError_t status) {
  if (status == cudaSuccess) return;
  fail("no usable GPU: ",
       status == cudaErrorInsufficientDriver
           ? concat("there is no driver for CUDA ", CUDART_VERSION / 1000)
           : cudaGetErrorString(status),
       "; run this on a machine with an NVIDIA GPU, or compile with --target cpu");
}

VisibleGpus findVisibleGpus() {
  VisibleGpus gpus;
  requireUsable(cudaGetDeviceCount(&gpus.count));
  if (gpus.count == 0) requireUsable(cudaErrorNoDevice);
  gpus.count = std::min<int>(gpus.count, gpus.ids.size());
  for (int number = 0; number < gpus.count; ++number) {
    std::memcpy(gpus.ids[number].data(), propertiesOf(number).uuid.bytes, sizeof(GpuId));
  }
  return gpus;
}

// Gives as many of a host's ranks as can be a GPU of their own: a largest bipartite matching.
class Matching {
 public:
  explicit Matching(std::vector<VisibleGpus> ranks) : ranks_(std::move(ranks)) {
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      std::set<GpuId> tried;
      place(rank, tried);
    }
  }

  int64_t gpuCount() const { return std::ssize(owners_); }
  // A rank that got none takes its turn among those that it sees.
  int numberFor(int rank) const {
    const VisibleGpus& gpus = ranks_[rank];
    for (int number = 0; number < gpus.count; ++number) {
      const auto owner = owners_.find(gpus.ids[number]);
      if (owner != owners_.end() && owner->second == rank) return number;
    }
    return rank % gpus.count;
  }

 private:
  bool place(int rank, std::set<GpuId>& tried) {
    const std::span ids(ranks_[rank].ids.data(), ranks_[rank].count);
    for (const GpuId& id : ids) {
      if (owners_.try_emplace(id, rank).second) return true;
    }
    for (const GpuId& id : ids) {
      if (!tried.insert(id).second || !place(owners_[id], tried)) continue;
      owners_[id] = rank;
      return true;
    }
    return false;
  }

  std::vector<VisibleGpus> ranks_;
  std::map<GpuId, int> owners_;
};

Matching matchOnHost(const Ranks& ranks) {
  VisibleGpus mine;
  ranks.together([&] { mine = findVisibleGpus(); });
  const std::vector<std::byte> bytes = ranks.gatherOnHost(&mine, sizeof(mine));
  std::vector<VisibleGpus> all(ranks.countOnHost());
  std::ranges::copy(bytes, reinterpret_cast<std::byte*>(all.data()));
  return Matching(std::move(all));
}

[[noreturn]] void refuseSharing(const std::string& sharing) {
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  refuse("on ", printable(host.data()), ", ", sharing,
         ", which would turn off NVLink and InfiniBand for the whole job; give each rank a GPU of "
         "its own, or accept that with --share-gpus");
}

}  // namespace

GpuChoice chooseGpu(const Ranks& ranks, const NoteSink& note) {
  const Matching matching = matchOnHost(ranks);
  const int64_t gpus = matching.gpuCount();
  const bool sharesOnHost = gpus < ranks.countOnHost();
  const bool isOneHost = ranks.countOnHost() == ranks.count();
  const std::string sharing =
      concat(ranks.countOnHost(), " ranks share ", gpus, gpus == 1 ? " GPU" : " GPUs");
  GpuChoice choice = {.number = matching.numberFor(ranks.rankOnHost())};
  ranks.together([&] {
    if (sharesOnHost && !isOneHost && !ranks.mayShareGpus()) refuseSharing(sharing);
    requireUsable(cudaSetDevice(choice.number));
    const cudaDeviceProp properties = propertiesOf(choice.number);
    choice.memoryBytes = static_cast<int64_t>(properties.totalGlobalMem);
    choice.generation = properties.major;
  });
  choice.isShared = ranks.largest(sharesOnHost) != 0;
  if (!choice.isShared) return choice;

  // NCCL takes ranks that share a GPU only if each claims a host of its own.
  setenv("NCCL_HOSTID", concat("partita-", ranks.rank()).c_str(), /*overwrite=*/1);
  if (isOneHost) setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/1);
  setenv("NCCL_IB_DISABLE", "1", /*overwrite=*/1);
  if (sharesOnHost && ranks.rankOnHost() == 0) {
    note(sharing + ": results are right, but times mean nothing");
  }
  return choice;
}

}  // namespace partita::runtime
