#pragma once

#include "compiler/import/torch/call.h"

namespace partita::torch_import {

// Only a training step has random numbers.
void expectTraining(const Call& call);
// The job's rate if it has one, unless the call's own `rate` is 0.
double effectiveRate(const Call& call, double rate);
// Zeroes elements at `rate`, or at the job's rate if it has one, and scales the others up.
Array dropped(Call& call, const Array& x, double rate);

}  // namespace partita::torch_import
