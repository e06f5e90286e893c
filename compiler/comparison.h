#pragma once

#include "base/tensor_file.h"
#include "compiler/compiler.h"

namespace partita {

// `dtype` is the type that the model computes in.
Comparison compareTensors(const HostTensor& planned, const HostTensor& onOneDevice, DType dtype);

}  // namespace partita
