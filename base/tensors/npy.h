#pragma once

// NumPy's file of one array. `where` starts every refusal.

#include <cstdint>
#include <string>
#include <string_view>

#include "base/tensors/tensor_file.h"

namespace partita {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  DType type = DType::F32;
  Shape shape;
  bool isBigEndian = false;
  bool isColumnMajor = false;
  int64_t dataOffset = 0;
};

// Checks the file's size, but touches only its header.
NpyHeader parseNpyHeader(std::string_view file, const std::string& where);
HostTensor parseNpy(std::string_view file, const std::string& where);

// A file is `head` and then `rest`, which is a view of the tensor or empty.
struct NpyParts {
  std::string head;
  std::string_view rest;
};

// NumPy has no bf16, so that is written as f32.
NpyParts toNpy(const HostTensor& tensor);

}  // namespace partita
