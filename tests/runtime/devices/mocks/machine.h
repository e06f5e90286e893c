#pragma once

// The machine that the mocks stand in for. A test may change it before it makes a device.

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace partita::mock {

struct Machine {
  std::string_view visibleGpus = "a";  // A letter for each.
  int currentGpu = 0;
  int ncclVersion = 22803;
  // From the next all-reduce on, the GPU waits for a peer until the communicator is aborted.
  bool losesPeer = false;
  bool reportsBrokenLink = false;

  bool gpuIsStuck = false;
  int graphs = 0, abortedCommunicators = 0;
};

inline Machine machine;

// In place of a call that would never return.
inline void hangIf(bool hangs, const char* call) {
  if (!hangs) return;
  std::fprintf(stderr, "%s would wait for ever\n", call);
  std::abort();
}

}  // namespace partita::mock
