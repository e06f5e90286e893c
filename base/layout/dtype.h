#pragma once

#include <cstdint>

namespace partita {

// Programs compute in Bool, I32, I64, F16, BF16 and F32; the rest occur only in files.
enum class DType { Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64 };

// How the parts of a partial value combine.
enum class Reduction { Sum, Max, Min, Product };

constexpr bool isFloat(DType type) { return type >= DType::F16; }

constexpr int64_t byteWidth(DType type) {
  switch (type) {
    case DType::Bool:
    case DType::U8:
    case DType::I8:
      return 1;
    case DType::U16:
    case DType::I16:
    case DType::F16:
    case DType::BF16:
      return 2;
    case DType::U32:
    case DType::I32:
    case DType::F32:
      return 4;
    default:
      return 8;
  }
}

constexpr const char* nameOf(DType type) {
  constexpr const char* kNames[] = {"bool", "u8",  "i8",  "u16",  "i16", "u32", "i32",
                                    "u64",  "i64", "f16", "bf16", "f32", "f64"};
  return kNames[static_cast<int>(type)];
}

}  // namespace partita
