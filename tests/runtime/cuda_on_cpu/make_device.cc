#include "tests/runtime/cuda_on_cpu/twin_device.h"

namespace partita::runtime {

// Linked ahead of the CPU runtime, whose own definition is then never taken from its archive.
std::unique_ptr<Device> makeDevice(const Ranks& ranks, const Manifest& manifest,
                                   const NoteSink& /*note*/) {
  return std::make_unique<twin::TwinDevice>(ranks, manifest);
}

}  // namespace partita::runtime
