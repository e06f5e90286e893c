#pragma once

#include "compiler/driver/options.h"
#include "strategy/plan/cluster.h"

namespace partita {

// What a model is planned and built for.
struct Hardware {
  Cluster cluster;
  Target target = Target::Cpu;
  std::string cudaArch;  // Empty for the CPU.
};

// Only a command that builds looks at the machine at hand.
enum class Purpose { Planning, Building };

// Fills in what the options leave open, and notes what it took. `loaded` is a checkpoint's cluster.
Hardware chooseHardware(const Options& options, const Cluster* loaded, Purpose purpose);

// Refuses an architecture that this machine's nvcc cannot build for.
void checkCudaArch(const Hardware& hardware);

}  // namespace partita
