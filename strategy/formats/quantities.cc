#include "strategy/formats/quantities.h"

#include <charconv>
#include <cmath>
#include <iomanip>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

#include "base/support/error.h"

namespace partita {
namespace {

struct Unit {
  const char* name;
  double size;
  bool isWritten = false;  // Those that are come in ascending order.
};

std::vector<Unit> unitsOf(Measure measure) {
  switch (measure) {
    case Measure::Bytes:
      return {{"B", 1, true},  {"KiB", 0x1p10, true}, {"MiB", 0x1p20, true}, {"GiB", 0x1p30, true},
              {"TiB", 0x1p40}, {"kB", 1e3},           {"KB", 1e3},           {"MB", 1e6},
              {"GB", 1e9},     {"TB", 1e12}};
    case Measure::Bandwidth:
      return {{"B/s", 1, true},     {"kB/s", 1e3, true}, {"MB/s", 1e6, true}, {"GB/s", 1e9, true},
              {"TB/s", 1e12, true}, {"MiB/s", 0x1p20},   {"GiB/s", 0x1p30},   {"TiB/s", 0x1p40},
              {"Mb/s", 1e6 / 8},    {"Gb/s", 1e9 / 8},   {"Tb/s", 1e12 / 8},  {"Mbps", 1e6 / 8},
              {"Gbps", 1e9 / 8},    {"Tbps", 1e12 / 8},  {"Mbit/s", 1e6 / 8}, {"Gbit/s", 1e9 / 8},
              {"Tbit/s", 1e12 / 8}};
    case Measure::FlopRate:
      return {{"FLOP/s", 1, true},     {"MFLOP/s", 1e6, true}, {"GFLOP/s", 1e9, true},
              {"TFLOP/s", 1e12, true}, {"PFLOP/s", 1e15},      {"GFLOPS", 1e9},
              {"TFLOPS", 1e12},        {"PFLOPS", 1e15}};
    default:
      // The micro sign and the Greek letter look alike.
      return {{"ns", 1e-9, true}, {"us", 1e-6, true}, {"ms", 1e-3, true},
              {"s", 1, true},     {"\u00b5s", 1e-6},  {"\u03bcs", 1e-6}};
  }
}

}  // namespace

std::optional<double> parseQuantity(std::string_view text, Measure measure) {
  // Data sheets put a no-break space before the unit.
  std::string plain = absl::StrReplaceAll(std::string(text), {{"\u00a0", " "}, {"\u202f", " "}});
  absl::StripAsciiWhitespace(&plain);
  double count = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), count);
  if (error != std::errc() || !std::isfinite(count)) return std::nullopt;
  std::string name = plain.substr(end - plain.data());
  absl::StripAsciiWhitespace(&name);
  for (const Unit& unit : unitsOf(measure)) {
    const bool isSame =
        measure == Measure::FlopRate ? absl::EqualsIgnoreCase(name, unit.name) : name == unit.name;
    if (isSame) return count * unit.size;
  }
  return std::nullopt;
}

std::string formatQuantity(double value, Measure measure) {
  const std::vector<Unit> units = unitsOf(measure);
  Unit best = units.front();
  for (const Unit& unit : units) {
    if (unit.isWritten && unit.size <= value) best = unit;
  }
  return concat(std::setprecision(4), value / best.size, ' ', best.name);
}

}  // namespace partita
