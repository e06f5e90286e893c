#pragma once

#include <cstdint>
#include <string_view>

namespace partita {

// The CRC-32 of zip files and zlib, over whatever gave `before` and then `bytes`.
uint32_t checksumOf(std::string_view bytes, uint32_t before = 0);

}  // namespace partita
