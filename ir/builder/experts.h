#pragma once

// The ops of an expert layer. In the equations, which are einsums, `e` is the experts, and the last
// operand is the choices. An up and a down projection, with each token's weights between them:
//
//   choices = topK(builder, scores, 2)
//   hidden  = groupedDot(builder, "bsd,efd,bsk->ebsf", x, up, choices)
//   scale   = dispatch(builder, "bse,bsk->ebs", weights, choices, experts)
//   y       = groupedDot(builder, "ebsf,edf,bsk->bsd", silu(hidden) * scale, down, choices)
//
// Elementwise ops, slices and reshapes along the width of such results cost only the chosen pairs.

#include "ir/builder/builder.h"

namespace partita::ir {

// The i64 indices of the `count` largest along the last dimension, largest first.
mlir::Value topK(Builder& builder, mlir::Value scores, int64_t count);
// For choices [..., slots], a boolean [..., experts] that says which were chosen.
mlir::Value chosenMask(Builder& builder, mlir::Value choices, int64_t experts);

mlir::Value dispatch(Builder& builder, llvm::StringRef equation, mlir::Value values,
                     mlir::Value choices, int64_t experts);
mlir::Value combine(Builder& builder, llvm::StringRef equation, mlir::Value rows,
                    mlir::Value choices);
mlir::Value groupedDot(Builder& builder, llvm::StringRef equation, mlir::Value lhs, mlir::Value rhs,
                       mlir::Value choices);

}  // namespace partita::ir
