#pragma once

#include "compiler/import/torch/format/program.h"

namespace partita::torch_import {

// Makes each complex tensor two real ones. The real part keeps the name of the tensor or argument,
// and the imaginary part has kImaginary after it. The module's own tensors become `asPairs`.
//
// A node that is linear or bilinear becomes ordinary nodes. Any other is marked `isComplex`.
void splitComplexNumbers(Program& program);

}  // namespace partita::torch_import
