#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {

// Refuses what the library would truncate or wrap. The message starts with `where`.
template <class Integer, class Json>
Integer jsonInteger(const Json& json, std::string_view where) {
  const bool fits =
      json.is_number_unsigned()
          ? std::in_range<Integer>(json.template get<uint64_t>())
          : json.is_number_integer() && std::in_range<Integer>(json.template get<int64_t>());
  if (!fits) {
    refuse(where, ": is malformed: ", printable(json.dump(-1, ' ', true).substr(0, 40)),
           " is not a whole number in its field's range");
  }
  return json.template get<Integer>();
}

}  // namespace partita
