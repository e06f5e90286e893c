#include "tests/runtime/devices/check.h"

#include <cmath>
#include <random>

#include "base/support/error.h"
#include "base/tensors/convert.h"

namespace partita::selftest {
namespace {

// A finite number in every type, and none that a check computes.
constexpr std::byte kMark{0x6b};

std::vector<std::byte> encode(const std::vector<double>& values, DType type) {
  std::vector<std::byte> bytes(values.size() * byteWidth(type));
  if (convertElements(DType::F64, values.data(), type, bytes.data(), std::ssize(values))) {
    fail("a check's value does not fit in ", nameOf(type));
  }
  return bytes;
}

}  // namespace

Array::Array(runtime::Device& device, DType type, int64_t count, int64_t shift)
    : device_(&device),
      // Read as bools, the mark and a sum of 2 would both pass for 1.
      type_(type == DType::Bool ? DType::U8 : type),
      count_(count),
      data_(device.allocate((shift + count + kGuardCount) * byteWidth(type)) +
            shift * byteWidth(type)) {}

std::vector<double> Array::decode(const std::vector<std::byte>& bytes) const {
  std::vector<double> values(bytes.size() / byteWidth(type_));
  if (convertElements(type_, bytes.data(), DType::F64, values.data(), std::ssize(values))) {
    fail("a check's value does not fit in f64");
  }
  return values;
}

void Array::set(const std::vector<double>& values) const {
  if (std::ssize(values) != count_) fail("a check has ", values.size(), " values for ", count_);
  const std::vector<std::byte> bytes = encode(values, type_);
  device_->upload(data_, bytes.data(), std::ssize(bytes));
}

void Array::setExactly(const std::vector<int64_t>& values) const {
  if (std::ssize(values) != count_ || type_ != DType::I64) fail("a check's integers do not fit");
  device_->upload(data_, values.data(), count_ * byteWidth(type_));
}

std::vector<double> Array::randomize(uint64_t seed, double reach) const {
  std::mt19937_64 generator(seed);
  std::uniform_real_distribution<double> uniform(-reach, reach);
  std::vector<double> values(count_);
  for (double& value : values) value = uniform(generator);
  set(values);
  return decode(encode(values, type_));
}

void Array::mark() const {
  const std::vector<std::byte> bytes((count_ + kGuardCount) * byteWidth(type_), kMark);
  device_->upload(data_, bytes.data(), std::ssize(bytes));
}

std::optional<std::string> Array::compare(const Wanted& wanted, int64_t spare,
                                          double tolerance) const {
  std::vector<std::byte> bytes((count_ + kGuardCount) * byteWidth(type_));
  device_->download(bytes.data(), data_, std::ssize(bytes));
  const std::vector<double> got = decode(bytes);
  const double mark = decode(std::vector<std::byte>(byteWidth(type_), kMark))[0];
  const int64_t listed = std::ssize(wanted);
  for (int64_t at = 0; at < std::ssize(got); ++at) {
    if (at < listed && wanted[at]) {
      const double value = *wanted[at];
      const bool agrees =
          std::isnan(value)
              ? std::isnan(got[at])
              : got[at] == value || std::abs(got[at] - value) <= tolerance * (1 + std::abs(value));
      if (!agrees) return concat("element ", at, " is ", got[at], ", not ", value);
    } else if (got[at] != mark && (at < listed || at >= listed + spare)) {
      return concat("element ", at, " is no part of the result, but became ", got[at]);
    }
  }
  return std::nullopt;
}

}  // namespace partita::selftest
