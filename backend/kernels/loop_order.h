#pragma once

// A reduction may walk its rows, and its columns, in any order. These find the one that follows
// memory.

#include "backend/kernels/kernel.h"

namespace partita::backend {

// Whether it is a load or a store whose elements are neighbours along the loop.
bool isContiguousAlong(const Instruction& instruction, const Loop& loop);

// With the loops along which most is contiguous last among the rows and among the columns. Kernels
// without a reduction, or with running sums or column sums, stay as they are.
Kernel withLoopsInMemoryOrder(Kernel kernel);

// Whether more of what changes with the columns is contiguous along the last row loop than along
// the last column loop, as in a sum down the columns of a matrix.
bool isContiguousAcrossRows(const Kernel& kernel);

}  // namespace partita::backend
