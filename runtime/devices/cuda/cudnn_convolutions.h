#pragma once

#include <memory>

#include "runtime/devices/cuda/portable/gpu_convolutions.h"

namespace partita::runtime {

// Null in a runtime that was built without the headers of cuDNN's frontend.
std::unique_ptr<ConvolutionLibrary> makeCudnnConvolutions(Device& device, bool isDeterministic);

}  // namespace partita::runtime
