#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/layout/dtype.h"

namespace partita {

// Floats round to nearest. Returns the index of the first value that does not fit: one that an
// integer type or bool cannot hold exactly, or a finite one beyond a float type's range (bf16 has
// the range of f32). What is stored for such a value is unspecified. Neither array need be aligned.
[[nodiscard]] std::optional<int64_t> convertElements(DType fromType, const void* from, DType toType,
                                                     void* to, int64_t count);

// For messages. Integers are exact.
std::string elementToString(DType type, const void* elements, int64_t index);

}  // namespace partita
