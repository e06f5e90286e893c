#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "base/support/files.h"
#include "partita/partita.h"

namespace api_test {

namespace fs = std::filesystem;
using Sizes = std::vector<int64_t>;
using Doubles = std::vector<double>;
using Floats = std::vector<float>;

template <class T>
T valueOf(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

inline void require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

inline absl::Status statusOf(const absl::Status& status) { return status; }
template <class T>
absl::Status statusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P(IsRefusedWith, text, "") {
  const absl::Status status = statusOf(arg);
  *result_listener << status.ToString();
  return absl::IsInvalidArgument(status) && status.message().find(text) != std::string::npos;
}

inline Floats draw(int64_t count, unsigned seed) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Floats values(count);
  for (float& value : values) value = uniform(generator);
  return values;
}

inline const partita::Tensor& named(const std::vector<partita::Tensor>& tensors,
                                    const std::string& name) {
  const auto found = std::ranges::find(tensors, name, &partita::Tensor::name);
  if (found == tensors.end()) throw std::runtime_error("there is no tensor " + name);
  return *found;
}

// To f32's rounding, relative to the largest value.
inline void expectClose(const partita::Tensor& tensor, const Sizes& shape,
                        const Doubles& expected) {
  SCOPED_TRACE(tensor.name);
  ASSERT_EQ(tensor.shape, shape);
  const std::span<const float> values = tensor.values<float>();
  ASSERT_EQ(values.size(), expected.size());
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  for (size_t at = 0; at < values.size(); ++at) {
    ASSERT_NEAR(values[at], expected[at], 1e-5 * largest) << "at element " << at;
  }
}

inline void compileForCpu(const partita::Model& model, const fs::path& folder,
                          partita::PlanOptions options = {}) {
  options.cluster = "cpu";
  require(partita::compile(valueOf(partita::plan(model, options)), folder));
}

}  // namespace api_test
