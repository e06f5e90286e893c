#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace partita::runtime {

// What the learning rate is multiplied by, as in transformers' schedules with warm-up.
struct LearningRateCurve {
  enum class Decay { Constant, Linear, Cosine };

  Decay decay = Decay::Constant;
  int64_t warmUpSteps = 0;

  // For the step that follows `done` of `all`.
  double factorAfter(int64_t done, int64_t all) const {
    if (done < warmUpSteps) return static_cast<double>(done) / static_cast<double>(warmUpSteps);
    if (decay == Decay::Constant) return 1;
    const double progress = static_cast<double>(done - warmUpSteps) /
                            static_cast<double>(std::max<int64_t>(all - warmUpSteps, 1));
    return decay == Decay::Linear ? 1 - progress : (1 + std::cos(std::numbers::pi * progress)) / 2;
  }
};

}  // namespace partita::runtime
