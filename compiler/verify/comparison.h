#pragma once

#include "base/tensors/tensor_file.h"
#include "compiler/driver/compiler.h"

namespace partita {

// `dtype` is the type that the model computes in. Differences count against the largest value, or
// against `leastScale` if that is more.
Comparison compareTensors(const HostTensor& planned, const HostTensor& onOneDevice, DType dtype,
                          double leastScale = 0);

// A gradient that is zero in theory, such as a key bias's, is only rounding. This gives the scale
// below which one of a step's gradients counts as small.
double leastGradientScale(const std::map<std::string, HostTensor>& outputs, DType dtype);

}  // namespace partita
