#pragma once

// Products of FP8 codes. A GPU's libraries take them only with the summed factors innermost in both
// operands, and in multiples of 16. All others, and all on a CPU, multiply the same numbers in
// bf16.

#include "backend/calls/calls.h"

namespace partita::backend {

// Where scales stand before a product and the library can do with the codes, it gets those. The dot
// of a weight's gradient then has a third operand: the scales of its terms. Call it before joining.
void takeCodes(LocalGraph& graph);

// Whether a kernel makes these codes from a weight.
bool isCastWeight(const Node& node);

// As prepareMatmul, which it calls.
void prepareFp8Matmul(const Lowering& into, Product product);
// Makes a grouped product's weights, which are codes, lie as the library wants.
Operand withSumsInnermost(const Lowering& into, const Node& product, const Operand& codes,
                          const Factors& batch, const Factors& kept, const Factors& summed);

}  // namespace partita::backend
