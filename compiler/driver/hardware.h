#pragma once

#include "compiler/driver/notes.h"
#include "strategy/options/options.h"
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

// Fills in what the options leave open, and notes what it took. `loaded` is a saved plan's cluster.
Hardware chooseHardware(const Options& options, const Cluster* loaded, Purpose purpose,
                        const Notes& note);

// For a cluster that is settled.
Hardware hardwareFor(Cluster cluster, const v1::CompileOptions& options);

// Refuses an architecture that this machine's nvcc cannot build for.
void checkCudaArch(const Hardware& hardware);

}  // namespace partita
