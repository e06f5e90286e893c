#pragma once

#include <limits>

#include "strategy/formats/json_value.h"
#include "strategy/plan/plan.h"

namespace partita::json_form {

constexpr int64_t kMostSize = std::numeric_limits<int64_t>::max();
constexpr int64_t kMostInt = std::numeric_limits<int>::max();
constexpr int kLastZero = 3;

// A plan with the file's cluster, dimensions, options and pipeline, and nothing else. Refuses an
// unknown key of the root.
Plan readJob(const JsonValue& root);

}  // namespace partita::json_form
