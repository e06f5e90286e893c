#pragma once

namespace partita {

// What a tensor of the weights arena is. A master and the moments bear their parameter's name.
enum class WeightRole {
  Constant,
  Frozen,     // Any parameter that the step does not change.
  Statistic,  // One that it changes without a gradient, such as a running mean.
  Parameter,  // If it has a master, that rounded.
  Master,
  FirstMoment,
  SecondMoment,
  Counter,
};

constexpr const char* nameOf(WeightRole role) {
  // clang-format off
  switch (role) {
    case WeightRole::Constant:     return "constant";
    case WeightRole::Frozen:       return "frozen";
    case WeightRole::Statistic:    return "statistic";
    case WeightRole::Parameter:    return "parameter";
    case WeightRole::Master:       return "master";
    case WeightRole::FirstMoment:  return "first_moment";
    case WeightRole::SecondMoment: return "second_moment";
    case WeightRole::Counter:      return "counter";
  }
  // clang-format on
  return nullptr;
}

// How a weight without a file is drawn. Normal and Uniform have a mean of 0 and its deviation.
enum class Initializer { Normal, Zeros, Ones, Uniform };

constexpr const char* nameOf(Initializer initializer) {
  // clang-format off
  switch (initializer) {
    case Initializer::Normal:  return "normal";
    case Initializer::Zeros:   return "zeros";
    case Initializer::Ones:    return "ones";
    case Initializer::Uniform: return "uniform";
  }
  // clang-format on
  return nullptr;
}

}  // namespace partita
