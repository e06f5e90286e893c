#include "base/support/checksum.h"

#include <libdeflate.h>

namespace partita {

uint32_t checksumOf(std::string_view bytes, uint32_t before) {
  // Given a null pointer, which an empty view may hold, the library starts afresh.
  return bytes.empty() ? before : libdeflate_crc32(before, bytes.data(), bytes.size());
}

}  // namespace partita
