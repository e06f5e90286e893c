#include "backend/runtime/cuda/gpu_choice.h"

#include <cstdlib>
#include <set>
#include <string>

#include "backend/runtime/cuda/handles.h"

namespace partita::runtime {
namespace {

struct Gpu {
  int number = 0;
  cudaUUID_t id = {};
};

Gpu takeGpu(int rankOnHost) {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) {
    status = count == 0 ? cudaErrorNoDevice : cudaSetDevice(rankOnHost % count);
  }
  if (status != cudaSuccess) {
    fail("no usable GPU: ",
         status == cudaErrorInsufficientDriver
             ? concat("there is no driver for CUDA ", CUDART_VERSION / 1000)
             : cudaGetErrorString(status),
         "; run this on a machine with an NVIDIA GPU, or compile with --target cpu");
  }
  cudaDeviceProp properties = {};
  checkCuda(cudaGetDeviceProperties(&properties, rankOnHost % count), "cudaGetDeviceProperties");
  return {rankOnHost % count, properties.uuid};
}

// A scheduler may show each rank only its own GPU, so their numbers say nothing.
int64_t countGpusOnHost(const Ranks& ranks, const cudaUUID_t& mine) {
  const std::vector<std::byte> all = ranks.gatherOnHost(&mine, sizeof(mine));
  std::set<std::string> distinct;
  for (size_t at = 0; at < all.size(); at += sizeof(mine)) {
    distinct.emplace(reinterpret_cast<const char*>(&all[at]), sizeof(mine));
  }
  return std::ssize(distinct);
}

}  // namespace

GpuChoice chooseGpu(const Ranks& ranks, const NoteSink& note) {
  Gpu mine;
  ranks.together([&] { mine = takeGpu(ranks.rankOnHost()); });
  const int64_t gpus = countGpusOnHost(ranks, mine.id);
  const bool sharesOnHost = gpus < ranks.countOnHost();
  if (ranks.largest(sharesOnHost) == 0) return {.number = mine.number};

  // NCCL takes ranks that share a GPU only if each claims a host of its own.
  setenv("NCCL_HOSTID", concat("partita-", ranks.rank()).c_str(), /*overwrite=*/1);
  if (ranks.countOnHost() == ranks.count()) setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/1);
  setenv("NCCL_IB_DISABLE", "1", /*overwrite=*/1);
  if (sharesOnHost && ranks.rankOnHost() == 0) {
    note(concat(ranks.countOnHost(), " ranks share ", gpus, gpus == 1 ? " GPU" : " GPUs",
                ": results are right, but times mean nothing"));
  }
  return {.number = mine.number, .isShared = true};
}

}  // namespace partita::runtime
