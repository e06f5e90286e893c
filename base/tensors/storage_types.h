#pragma once

// The C++ type that holds an element of each DType.

#include <algorithm>
#include <type_traits>

#include "base/layout/dtype.h"
#include "base/support/enum_values.h"
#include "base/tensors/float8.h"
#include "base/tensors/half.h"

namespace partita {

// Such a type converts to and from float alone.
template <class T>
constexpr bool kIsNarrowFloat = std::is_class_v<T>;

// Calls `visit` with a value of that type.
template <class Visitor>
constexpr void visitStorageType(DType type, const Visitor& visit) {
  switch (type) {
    case DType::Bool:
      return visit(bool{});
    case DType::U8:
      return visit(uint8_t{});
    case DType::I8:
      return visit(int8_t{});
    case DType::U16:
      return visit(uint16_t{});
    case DType::I16:
      return visit(int16_t{});
    case DType::U32:
      return visit(uint32_t{});
    case DType::I32:
      return visit(int32_t{});
    case DType::U64:
      return visit(uint64_t{});
    case DType::I64:
      return visit(int64_t{});
    case DType::F16:
      return visit(Float16{});
    case DType::BF16:
      return visit(BFloat16{});
    case DType::F32:
      return visit(float{});
    case DType::F64:
      return visit(double{});
    case DType::F8E4M3:
      return visit(Float8E4M3{});
    case DType::F8E5M2:
      return visit(Float8E5M2{});
  }
}

static_assert(std::ranges::all_of(kValuesOf<DType>, [](DType type) {
  bool agrees = false;
  visitStorageType(type, [&](auto value) { agrees = 8 * sizeof value == factsOf(type).bits; });
  return agrees;
}));

}  // namespace partita
