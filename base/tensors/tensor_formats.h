#pragma once

// The safetensors format, and what the other formats share with it. `where` starts every refusal.

#include <bit>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/support/files.h"
#include "base/tensors/tensor_file.h"

namespace partita {

static_assert(std::endian::native == std::endian::little, "the formats are read in place");

std::vector<StoredTensor> parseSafetensorsHeader(std::string_view file, const std::string& where);
// Gives the tensors their offsets, one after another, and returns the file's bytes before the
// first.
std::string layOutSafetensors(std::vector<StoredTensor>& tensors,
                              const std::map<std::string, std::string>& metadata = {});
void writeSafetensors(const std::vector<HostTensor>& tensors, AtomicFile& file);

// Refuses a shape whose bytes or strides would overflow.
int64_t checkedByteCount(DType type, const Shape& shape, const std::string& where);

inline std::string_view asText(const std::vector<std::byte>& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::vector<std::byte> asBytes(std::string_view text) {
  const auto* start = reinterpret_cast<const std::byte*>(text.data());
  return {start, start + text.size()};
}

// Of up to 8 bytes.
inline uint64_t fromLittleEndian(std::string_view bytes) {
  uint64_t value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

inline std::string toLittleEndian(uint64_t value, size_t width) {
  return {reinterpret_cast<const char*>(&value), width};
}

}  // namespace partita
