#pragma once

#include "passes/normalize/form.h"

namespace partita::passes::normalize {

// Reads through the operands that are transposes or broadcasts, where the op's rule allows it. The
// result may then have factors that no operand has. Returns whether the form changed.
bool absorbCopies(Operation* op, Form& form);

// The factors that the op must compute, in the order that it is cheapest to. `made` are those that
// a reshape, slice or concat makes.
Factors naturalResult(Operation* op, const Form& form, const Factors& made);

// Kernels read an attention mask a row of keys at a time. Has the op read a copy of one that lies
// otherwise, and returns whether it does.
bool putKeysLast(ir::AttentionOp op, Form& form);

}  // namespace partita::passes::normalize
