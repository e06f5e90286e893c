#pragma once

// Which calls of a generation step have CUDA kernels that can make their own operands.

#include "backend/step/dialect.h"

namespace partita::backend::step {

// Whether runtime/kernels/few_rows.cuh takes it in a step of few tokens.
bool suitsFewRows(MatmulOp product);

// An operand that is dense, and that a call's blocks make in runs of a multiple of `run` elements.
struct MadeOperand {
  mlir::Value buffer;  // Null if it is not dense.
  Size count, run;
};

// One for each maker that the call takes, in order.
llvm::SmallVector<MadeOperand, 2> operandsToMake(mlir::Operation* call);
// The threads of each block that makes them.
int makerThreadsOf(mlir::Operation* call);

// Whether all that the launch does is to write the operand, and it can do so a run at a time.
bool canMake(LaunchOp launch, const MadeOperand& operand);

}  // namespace partita::backend::step
