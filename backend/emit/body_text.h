#pragma once

#include "backend/emit/packable_weights.h"
#include "backend/emit/statement_text.h"

namespace partita::backend {

// Prints the bodies of a finished step's functions.
class BodyPrinter {
 public:
  BodyPrinter(step::ProgramOp program, Target target, const KernelTable& kernels);

  // The statements of a stage or a piece, after the variables that they use. Several pieces must
  // differ only in their buffers, and `task.copy` then picks one's.
  std::string text(llvm::ArrayRef<mlir::Operation*> copies);

 private:
  // One op of each copy.
  using Copies = llvm::SmallVector<mlir::Operation*, 1>;

  std::string regionText(const Copies& parents, int64_t turns);
  std::string statementOf(const Copies& copies, int64_t turns);
  std::string callOf(const Copies& copies, int64_t turns);
  std::string addressOf(const Copies& copies, unsigned operand, int64_t turns);
  std::string offsetText(std::vector<int64_t> offsets, size_t turns);
  std::string tableOf(const std::vector<int64_t>& offsets);

  Target target_;
  const KernelTable& kernels_;
  int64_t microbatches_;
  llvm::DenseSet<mlir::Operation*> movableOutputs_;
  PackableWeights packable_;
  // What each statement announces, in each turn.
  llvm::DenseMap<mlir::Operation*, std::vector<int64_t>> numbers_;

  // Of the function that is being printed.
  std::set<Symbol> symbols_;
  bool hasModes_ = false;
  std::map<std::vector<int64_t>, std::string> tables_;
  std::string newTables_;
};

}  // namespace partita::backend
