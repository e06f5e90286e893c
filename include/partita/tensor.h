#pragma once

// Tensors in host memory: whole, dense and row-major.

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "partita/choices.h"

namespace partita::v1 {

template <class T>
constexpr ElementType elementTypeOf() {
  using enum ElementType;
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "no ElementType stands for this type");
  if (std::is_same_v<T, bool>) return Bool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? F32 : F64;
  if (std::is_signed_v<T>) {
    return sizeof(T) == 1 ? I8 : sizeof(T) == 2 ? I16 : sizeof(T) == 4 ? I32 : I64;
  }
  return sizeof(T) == 1 ? U8 : sizeof(T) == 2 ? U16 : sizeof(T) == 4 ? U32 : U64;
}

// The caller's memory. A call that takes a view has finished with it when it returns.
struct TensorView {
  std::string name;
  ElementType type = ElementType::F32;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
};

// viewOf("x", {2, 3}, values), for a vector, an array or a span of numbers.
template <std::ranges::contiguous_range Values>
TensorView viewOf(std::string name, std::vector<int64_t> shape, const Values& values) {
  return {std::move(name), elementTypeOf<std::ranges::range_value_t<Values>>(), std::move(shape),
          std::as_bytes(std::span(values))};
}

struct Tensor {
  std::string name;
  ElementType type = ElementType::F32;
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;

  TensorView view() const { return {name, type, shape, bytes}; }

  // Empty unless T is the tensor's type.
  template <class T>
  std::span<const T> values() const {
    if (elementTypeOf<T>() != type) return {};
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
};

}  // namespace partita::v1

// Users write partita::Tensor. Partita's own sources use several of the same names for other
// things.
#ifndef PARTITA_INTERNAL
namespace partita {
using namespace v1;
}
#endif
