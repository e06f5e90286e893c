#pragma once

// How attention drops its weights. Each row has a seed, which is mixed with a key's position in a
// few 32-bit steps. A row whose seed is negative drops nothing. runtime/kernels/attention_dropout.h
// draws the same.

#include "ir/builder/term_builder.h"

namespace partita::ir {

// What the weight is multiplied by: 0, or 1 / (1 - rate).
double dropoutFactor(int64_t seed, int64_t key, double rate);
// The same in ops, as f32.
Term dropoutFactors(TermBuilder& builder, const Term& seeds, const Term& keys, double rate);

// Empty if there is none.
std::string findRateFault(double rate);
// Whether a training step gives the op other results each time.
bool drawsRandomNumbers(mlir::Operation* op);

}  // namespace partita::ir
