#pragma once

// Dropout from a seed for each row, as base/program/dropout.h describes it.

#include "ir/builder/term_builder.h"

namespace partita::ir {

// What the weight of this key is multiplied by: 0, or 1 / (1 - rate).
double dropoutFactor(int64_t seed, int64_t key, double rate);
// The same in ops, as f32.
Term dropoutFactors(TermBuilder& builder, const Term& seeds, const Term& keys, double rate);

// Empty if there is none.
std::string findRateFault(double rate);
// Whether a training step gives the op other results each time.
bool drawsRandomNumbers(mlir::Operation* op);

}  // namespace partita::ir
