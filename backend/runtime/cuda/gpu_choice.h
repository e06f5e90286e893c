#pragma once

#include "backend/runtime/device.h"
#include "backend/runtime/ranks.h"

namespace partita::runtime {

struct GpuChoice {
  int number = 0;
  bool isShared = false;  // Somewhere in the job, two ranks have one GPU.
};

// Collective. Makes this rank's GPU the current one, and prepares NCCL for any sharing.
GpuChoice chooseGpu(const Ranks& ranks, const NoteSink& note);

}  // namespace partita::runtime
