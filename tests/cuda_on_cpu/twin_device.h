#pragma once

#include "backend/runtime/cpu/cpu_device.h"

namespace partita::twin {

// The CPU device, with the CUDA runtime's own kernels wherever it has them.
class TwinDevice final : public runtime::CpuDevice {
 public:
  using CpuDevice::CpuDevice;

  void copyPieces(const runtime::Pieces& pieces, runtime::Direction direction, std::byte* to,
                  const std::byte* from) override;
  // Refuses, as cuDNN may, if PARTITA_TWIN_REFUSE_ATTENTION is 1.
  bool attention(const runtime::Attention& problem, const void* query, const void* key,
                 const void* value, const void* bias, void* out) override;
};

}  // namespace partita::twin
