#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "base/support/error.h"
#include "base/tensors/tensor_file.h"

namespace partita {

template <class T>
std::string bytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <class T>
HostTensor makeTensor(const std::string& name, DType type, const Shape& shape,
                      const std::vector<T>& values) {
  const auto* start = reinterpret_cast<const std::byte*>(values.data());
  return {name, type, shape, {start, start + values.size() * sizeof(T)}};
}

// The message with which `work` is refused, or "" if it is not.
template <class Work>
std::string refusalOf(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::Refused) << error.what();
    return error.what();
  }
  return "";
}

template <class... Parts>
auto mentions(const Parts&... parts) {
  return testing::AllOf(testing::HasSubstr(std::string(parts))...);
}

}  // namespace partita
