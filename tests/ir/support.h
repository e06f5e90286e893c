#pragma once

#include <cmath>

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Builds on constants and reads the results back.
class OnConstants : public ::testing::Test {
 protected:
  using Value = mlir::Value;

  Value constant(const Shape& shape, const std::vector<double>& values, DType type = DType::F32) {
    return builder.constant(ir::Tensor::ofReals(type, shape, values));
  }
  Value counting(const Shape& shape) {
    return builder.constant(
        ir::Tensor::ofIntegers(DType::F32, shape, ir::stridedOffsets({elementCount(shape)}, {1})));
  }
  static std::vector<double> valuesOf(Value value) {
    return ir::ConstantEvaluator().evaluate(value)->reals();
  }

  Graph graph;
  ir::Builder& builder = graph.builder;
};

inline auto are(const std::vector<double>& expected) {
  std::vector<::testing::Matcher<double>> each;
  each.reserve(expected.size());
  for (double value : expected) each.push_back(::testing::NanSensitiveDoubleNear(value, 1e-6));
  return ::testing::ElementsAreArray(each);
}

inline auto throwsError(const std::string& part) {
  return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(part));
}

}  // namespace partita::testing
