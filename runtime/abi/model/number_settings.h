#pragma once

#include "base/support/numbers.h"
#include "base/support/text.h"
#include "runtime/abi/model/call.h"

namespace partita::runtime {

template <class T>
T numberIn(std::string_view text) {
  if (const std::optional<T> value = parseNumber<T>(text)) return *value;
  refuse(printable(text), " is not a number");
}

template <class T>
std::optional<T> numberOf(const Call& call, std::string_view key) {
  const std::optional<std::string> text = call.setting(key);
  return text ? std::optional(numberIn<T>(*text)) : std::nullopt;
}

}  // namespace partita::runtime
