#pragma once

// A convolution's weight gradient as matrix products. With many channels that lie last, oneDNN's
// own kernel has long strides, and only two thirds of its sgemm's speed.

#include "runtime/core/convolution_calls.h"

namespace partita::runtime {

// Whether it asks for that gradient, in f32 and of a size that gains.
bool suitsWeightProducts(const Convolution& problem);
void multiplyForWeight(const Convolution& problem, const float* input, const float* output,
                       float* weight);

}  // namespace partita::runtime
