#pragma once

#include "passes/normalize/form.h"

namespace partita::passes::normalize {

// If a simpler elementwise function does what the op does, leaves its operands in `form` and
// returns it.
std::optional<Function> findSimplerFunction(Operation* op, Form& form);

// Drops an attention mask that hides nothing, and makes one that only hides boolean. Returns
// whether the form changed.
bool simplifyMask(ir::AttentionOp op, Form& form);

}  // namespace partita::passes::normalize
