#include "tests/cuda_on_cpu/twin_device.h"

#include <cstdlib>
#include <string_view>

#include "backend/runtime/cuda/copy_pieces.cuh"

namespace partita::twin {

void TwinDevice::copyPieces(const runtime::Pieces& pieces, runtime::Direction direction,
                            std::byte* to, const std::byte* from) {
  kernels::launchCopyPieces(pieces, direction, to, from, stream());
}

bool TwinDevice::attention(const runtime::Attention& problem, const void* query, const void* key,
                           const void* value, const void* bias, void* out) {
  const char* refuses = std::getenv("PARTITA_TWIN_REFUSE_ATTENTION");
  if (refuses && std::string_view(refuses) == "1") return false;
  return CpuDevice::attention(problem, query, key, value, bias, out);
}

}  // namespace partita::twin
