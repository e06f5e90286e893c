#pragma once

// Numbers with units, as cluster files spell them: "80 GiB", "400 Gb/s", "4.4 us".

#include <optional>
#include <string>
#include <string_view>

namespace partita {

enum class Measure { Bytes, Bandwidth, FlopRate, Time };

// In bytes, bytes a second, operations a second or seconds. Nothing if the text is not a number and
// one of the measure's units. Case matters where it tells bits from bytes.
std::optional<double> parseQuantity(std::string_view text, Measure measure);

// To four digits.
std::string formatQuantity(double value, Measure measure);

}  // namespace partita
