#pragma once

// Finds the products that a collective can be cut into parts with.

#include "backend/step/dialect.h"
#include "backend/step/parts.h"

namespace partita::backend::step {

struct FoundPair {
  Transfer transfer;
  // Those that read what is gathered. Or those that make what is summed, each of which is the
  // residual of the next.
  llvm::SmallVector<MatmulOp, 1> products;
  mlir::Operation* place = nullptr;  // The products can all run just before this statement,
  llvm::SmallVector<mlir::Operation*> needed;  // once these gathers of weights have moved there.

  Size width;  // The elements of a row that travels.
  Size slabs;  // The rows, and the collective's array, are so many equal runs.
  ProductPair facts;
};

std::optional<FoundPair> findPairOf(Transfer transfer, const Mesh& mesh);

// If nothing could run beside the sum, moves its product ahead of the one that makes the weight's
// gradient from the same upstream gradient.
void uncoverSum(Transfer sum);

// `count` of some items, after `before` of them.
struct Share {
  Size before, count;
};

// Shares that every rank can use, whatever the size of its own slice.
int64_t mostSharesOf(const Size& items);
std::vector<Share> sharesOf(const Size& items, int64_t count);

// Of a gather or a reduce-scatter.
std::optional<Cut> cutOf(Transfer transfer);

}  // namespace partita::backend::step
