#pragma once

#include "base/layout/dtype.h"
#include "partita/options.h"

namespace partita {

using v1::Target;

constexpr const char* nameOf(Target target) {
  return target == Target::Cpu ? "cpu" : target == Target::Cuda ? "cuda" : nullptr;
}

namespace v1 {
using partita::nameOf;  // For argument-dependent lookup.
}

// The value of every option. The public structs hold all that the C++ API takes as options.
struct Options : v1::ImportOptions, v1::PlanOptions, v1::CompileOptions {
  std::optional<std::filesystem::path> saveStrategy;
  // Where neither of a pair is set, a loaded strategy decides.
  bool train = false, noTrain = false;
  bool generate = false, noGenerate = false;

  DType computeType() const { return dtype ? static_cast<DType>(*dtype) : DType::F32; }
  bool uses(v1::Optimization optimization) const { return !disable.contains(optimization); }
};

}  // namespace partita
