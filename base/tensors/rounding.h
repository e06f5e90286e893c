#pragma once

// Rounds the rows of a weight to a narrow format. A row's bits depend on that row alone.

#include <cstdint>
#include <span>

#include "base/layout/narrow.h"

namespace partita {

// The rows that rounding makes of so many columns. Eight-bit formats have one scale for a row.
NarrowRows narrowRowsOf(NarrowFormat format, int64_t columns);

// Writes all the bytes of a row, with zeros after the values. False if one of those is not finite,
// or is beyond the format's range.
[[nodiscard]] bool roundRow(const NarrowRows& rows, std::span<const float> values, uint8_t* row);

// These two keep the rest of the row as it is.
void setCode(const NarrowRows& rows, uint8_t* row, int64_t column, uint32_t code);
void setScaleBits(const NarrowRows& rows, uint8_t* row, int64_t index, uint32_t bits);

}  // namespace partita
