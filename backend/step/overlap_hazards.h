#pragma once

// What keeps one statement from passing another, or from running beside it.

#include "backend/step/dialect.h"

namespace partita::backend::step {

// A product or a transfer that was cut into parts has its number among them.
std::optional<int64_t> partOf(mlir::Operation* op);
void setPart(mlir::Operation* op, int64_t number);

struct Touch {
  BufferOp buffer;
  bool isWritten = false;
  Range bytes{0, INT64_MAX};  // Of the buffer. Only parts of an array touch less than all of it.
};

using Touches = llvm::SmallVector<Touch, 4>;

// Those of the op, and of the ops in it.
Touches touchesOf(mlir::Operation* op, int64_t turn = 0);
bool clash(llvm::ArrayRef<Touch> some, llvm::ArrayRef<Touch> others);

// A product or attention: long enough to hide a transfer behind.
bool isLongCall(mlir::Operation* op);
// It has starts and waits of its own on the urgent stream, which must meet no others there.
bool ownsStream(mlir::Operation* op);

}  // namespace partita::backend::step
