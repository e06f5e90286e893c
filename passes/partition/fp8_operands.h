#pragma once

#include <map>

#include "ir/builder/term_builder.h"
#include "ir/dialect/fp8.h"
#include "ir/dialect/pieces.h"

namespace partita::passes {

// Builds ops before a product of a planned graph.
class Fp8Builder : public ir::TermBuilder {
 public:
  using TermBuilder::TermBuilder;

  // Later ops are split like this, and their factors are the tensor's dimensions.
  ir::Term over(mlir::Value value, const Layout& layout);
  // These two have the factors of `values`.
  ir::Term multiply(ir::Function function, const ir::Term& values, const ir::Term& by, DType type);
  ir::Term rescale(const ir::Term& values, const ir::Term& scales, DType type) {
    return multiply(ir::Function::Rescale, values, scales, type);
  }
  // As `apply`, on scales.
  ir::Term derive(ir::Function function, const std::vector<ir::Term>& operands);
};

// A value is its codes times their scales, which are powers of two.
struct Fp8Operand {
  mlir::Value codes;
  mlir::Value scales;  // One for each row, or a scalar for a weight.
};

// What the value is a copy of, in whatever layout.
mlir::Value sourceOf(mlir::Value value);
// The dimensions of one of a marked product's operands along which its scales differ.
ir::Factors scaledDimsOf(mlir::Operation* product, size_t operand);

// Rounds the operands of the marked products, each once and where it is held. So it is the codes
// that move between ranks, and that wait for the backward pass.
class Fp8Operands {
 public:
  explicit Fp8Operands(mlir::ModuleOp graph)
      : pieces_(ir::findPieces(graph)), remakesCodes_(graph->hasAttr(ir::kRemakesCodesAttr)) {}

  Fp8Operand of(mlir::Operation* product, size_t operand);
  bool has(mlir::OpOperand& operand) const { return known_.contains(keyOf(operand)); }
  // Gives operands of one role the same scales, just before `place`.
  void roundTogether(llvm::ArrayRef<mlir::OpOperand*> operands, mlir::Operation* place);
  ir::Piece pieceOf(mlir::Operation* product) const { return pieces_.lookup(product); }

 private:
  using Key = std::tuple<ir::Piece, const void*, ir::Factors, ir::Fp8Role>;

  Key keyOf(mlir::OpOperand& operand) const;

  llvm::DenseMap<mlir::Operation*, ir::Piece> pieces_;
  bool remakesCodes_;
  std::map<Key, Fp8Operand> known_;
  llvm::DenseMap<std::pair<mlir::Value, mlir::Value>, mlir::Value> copies_;
};

}  // namespace partita::passes
