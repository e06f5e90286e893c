#pragma once

#include "backend/step/dialect.h"

namespace partita::backend {

// The weights that the CPU runtime may rearrange, since only its own products and lookups touch
// them. See Matmul::mayPackB.
class PackableWeights {
 public:
  PackableWeights() = default;
  explicit PackableWeights(step::ProgramOp program);

  // Whether it is a product whose right operand is one, in every turn of a loop that it is in.
  bool areReadBy(mlir::Operation* statement) const;

 private:
  llvm::DenseSet<mlir::Operation*> buffers_;
};

}  // namespace partita::backend
