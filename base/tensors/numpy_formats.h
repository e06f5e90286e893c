#pragma once

// Where the arrays of NumPy's files lie, for reading them in parts. `where` starts every refusal.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/layout/dtype.h"
#include "base/layout/shape.h"

namespace partita {

struct NpyHeader {
  DType type = DType::F32;
  Shape shape;
  bool isBigEndian = false;
  bool isColumnMajor = false;
  int64_t dataOffset = 0;
};

// Checks the file's size, but touches only its header.
NpyHeader parseNpyHeader(std::string_view file, const std::string& where);

// One .npy file of an archive.
struct NpzMember {
  std::string name;  // Without the extension.
  std::string where;
  std::string_view packed;
  bool isDeflated = false;
  uint64_t size = 0;
  uint32_t checksum = 0;
};

bool isNpz(std::string_view file);
std::vector<NpzMember> listNpz(std::string_view file, const std::string& where);
// Hands over the member in parts, and then refuses it if its size or checksum is wrong.
void unpack(const NpzMember& member, const std::function<void(std::string_view)>& take);

}  // namespace partita
