#pragma once

// For an enumeration that counts from 0, and whose nameOf is null past its last value.

#include <array>
#include <optional>
#include <string_view>

namespace partita {

template <class Enum>
constexpr size_t kCountOf = [] {
  size_t count = 0;
  while (nameOf(static_cast<Enum>(count)) != nullptr) ++count;
  return count;
}();

template <class Enum>
constexpr std::array<Enum, kCountOf<Enum>> kValuesOf = [] {
  std::array<Enum, kCountOf<Enum>> values{};
  for (size_t at = 0; at < values.size(); ++at) values[at] = static_cast<Enum>(at);
  return values;
}();

template <class Enum>
constexpr std::array<const char*, kCountOf<Enum>> kNamesOf = [] {
  std::array<const char*, kCountOf<Enum>> names{};
  for (size_t at = 0; at < names.size(); ++at) names[at] = nameOf(static_cast<Enum>(at));
  return names;
}();

template <class Enum>
constexpr std::optional<Enum> valueNamed(std::string_view name) {
  for (const Enum value : kValuesOf<Enum>) {
    if (name == nameOf(value)) return value;
  }
  return std::nullopt;
}

}  // namespace partita
