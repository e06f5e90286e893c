#pragma once

// The one table of element types. It includes little, since generated code includes it.

#include <cstdint>

namespace partita {

// In the order of the public ElementType, so a new one goes last.
enum class DType {
  Bool,
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  U64,
  I64,
  F16,
  BF16,
  F32,
  F64,
  F8E4M3,
  F8E5M2
};

// How the parts of a partial value combine.
enum class Reduction { Sum, Max, Min, Product };

struct DTypeFacts {
  const char* name = nullptr;
  const char* torchName = nullptr;
  int bits = 0;
  int exponentBits = 0;     // 0 unless it is a float.
  bool isComputed = false;  // The others occur only in files, and as FP8 products' operands.
  bool isInNumpy = false;
};

constexpr DTypeFacts factsOf(DType type) {
  // clang-format off
  switch (type) {
    case DType::Bool: return {"bool", "bool",      8,  0, true,  true};
    case DType::U8:   return {"u8",   "uint8",     8,  0, false, true};
    case DType::I8:   return {"i8",   "int8",      8,  0, false, true};
    case DType::U16:  return {"u16",  "uint16",   16,  0, false, true};
    case DType::I16:  return {"i16",  "int16",    16,  0, false, true};
    case DType::U32:  return {"u32",  "uint32",   32,  0, false, true};
    case DType::I32:  return {"i32",  "int32",    32,  0, true,  true};
    case DType::U64:  return {"u64",  "uint64",   64,  0, false, true};
    case DType::I64:  return {"i64",  "int64",    64,  0, true,  true};
    case DType::F16:  return {"f16",  "float16",  16,  5, true,  true};
    case DType::BF16: return {"bf16", "bfloat16", 16,  8, true,  false};
    case DType::F32:  return {"f32",  "float32",  32,  8, true,  true};
    case DType::F64:  return {"f64",  "float64",  64, 11, false, true};
    case DType::F8E4M3: return {"f8_e4m3", "float8_e4m3fn", 8, 4, false, false};
    case DType::F8E5M2: return {"f8_e5m2", "float8_e5m2",   8, 5, false, false};
  }
  // clang-format on
  return {};
}

constexpr const char* nameOf(DType type) { return factsOf(type).name; }
constexpr bool isFloat(DType type) { return factsOf(type).exponentBits > 0; }
// What `--dtype` may name.
constexpr bool isComputedFloat(DType type) { return isFloat(type) && factsOf(type).isComputed; }
// Stored in fewer bits than f32, in which it is computed.
constexpr bool isNarrowFloat(DType type) { return isFloat(type) && factsOf(type).bits < 32; }
constexpr bool isFp8(DType type) { return type == DType::F8E4M3 || type == DType::F8E5M2; }
// base/tensors/storage_types.h holds every type to whole bytes.
constexpr int64_t byteWidth(DType type) { return factsOf(type).bits / 8; }

}  // namespace partita
