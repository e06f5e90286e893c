#pragma once

#include <cstdint>
#include <string_view>

namespace partita {

// zlib's CRC-32 of `bytes` after whatever gave `before`, but faster than zlib on blocks of weights.
uint32_t blockChecksumOf(std::string_view bytes, uint32_t before = 0);

}  // namespace partita
