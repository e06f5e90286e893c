#pragma once

#include "runtime/core/device.h"
#include "runtime/core/ranks.h"

namespace partita::runtime {

struct GpuChoice {
  int number = 0;
  bool isShared = false;  // Somewhere in the job, two ranks have one GPU.
  int64_t memoryBytes = 0;
  int generation = 0;  // The major compute capability.
};

// Collective. Makes a GPU that no other rank has the current one. If a host has too few, it
// prepares NCCL for sharing, or refuses.
GpuChoice chooseGpu(const Ranks& ranks, const NoteSink& note);

}  // namespace partita::runtime
