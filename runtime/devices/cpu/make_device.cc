#include "runtime/devices/cpu/cpu_device.h"

namespace partita::runtime {

std::unique_ptr<Device> makeDevice(const Ranks& ranks, const Manifest& manifest,
                                   const NoteSink& /*note*/) {
  return std::make_unique<CpuDevice>(ranks, manifest);
}

}  // namespace partita::runtime
