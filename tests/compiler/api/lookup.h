#pragma once

// The model that the embedding tests load: y = table[ids] . [1, 10], or its negative.

#include <gmock/gmock.h>

#include "partita/runtime.h"

namespace api_test {

constexpr float kTable[] = {1, 2, 3, 4, 5, 6};  // [3, 2]
constexpr float kWeight[] = {1, 10};

MATCHER_P(FailsEverywhereWith, text, "") {
  *result_listener << (arg.ok() ? "no failure" : arg.failure().message);
  return !arg.ok() && arg.failure().kind == partita::Failure::Kind::Refused &&
         arg.failure().isShared && arg.failure().message.find(text) != std::string::npos;
}

template <class T>
T valueOf(partita::Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.failure().message);
  return *std::move(result);
}

inline std::vector<float> lookUp(partita::CompiledModel& model, const std::vector<int64_t>& ids) {
  const auto outputs = valueOf(model.run({partita::viewOf("ids", {std::ssize(ids)}, ids)}));
  const std::span<const float> values = outputs.at(0).values<float>();
  return {values.begin(), values.end()};
}

}  // namespace api_test
