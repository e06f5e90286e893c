#pragma once

#include <map>

#include "ir/dialect/dialect.h"

namespace partita::ir {

// Builds ops over terms, whose factors may be any numbers: equal numbers are the same dimension.
// An op that would not verify is not made; an Error names the scope and the fault.
class TermBuilder {
 public:
  // Appends to the graph.
  explicit TermBuilder(mlir::ModuleOp graph);
  // Builds just before `origin`. New ops take its name and block and, if it has a strategy, the
  // axes of those of its factors that they have.
  explicit TermBuilder(mlir::Operation* origin);

  mlir::MLIRContext* context() { return builder_.getContext(); }
  // New ops are named "scope/kind" until `name` says otherwise.
  void setScope(std::string scope) { scope_ = std::move(scope); }
  const std::string& scope() const { return scope_; }
  // New ops take these axes for those of their factors that it covers.
  void splitAs(Strategy strategy) { strategy_ = std::move(strategy); }

  // What an op needs beside its operands.
  struct OpSpec {
    DType type = DType::F32;
    Factors result;
    std::map<int, int64_t> newSizes;  // Of the result's factors that no operand has.
    std::optional<Factors> axes;
    llvm::SmallVector<mlir::NamedAttribute> attributes;
    std::vector<SideResult> sideResults;
  };
  // Returns its first result.
  template <class Op>
  Term create(const std::vector<Term>& operands, const OpSpec& spec) {
    return create(Op::getOperationName(), operands, spec);
  }

  mlir::Value constant(const Tensor& tensor);
  Term real(double value);
  Term integer(int64_t value, DType type = DType::I64);
  // The row-major index over `factors`, whose sizes are sizes[factor].
  Term positions(const Factors& factors, const Shape& sizes);

  // The result has all the operands' factors. Mixed floats give f32.
  Term apply(Function function, const std::vector<Term>& operands);
  Term cast(const Term& term, DType type);
  // Transposes, and broadcasts along the factors in `newSizes`.
  Term arrange(const Term& term, const Factors& order, std::map<int, int64_t> newSizes = {});
  // Floats of any width give f32.
  Term reduce(Combiner combiner, const Term& term, const Factors& over);
  Term dot(const Term& lhs, const Term& rhs, const Factors& over);

  mlir::NamedAttribute attribute(llvm::StringRef name, int64_t value);
  mlir::NamedAttribute attribute(llvm::StringRef name, double value);
  mlir::NamedAttribute attribute(Function function);
  mlir::NamedAttribute attribute(Combiner combiner);
  // Adds a unit attribute if `isSet`.
  void addFlag(OpSpec& spec, llvm::StringRef name, bool isSet);

 protected:
  // Verifies a new op, and erases it before refusing.
  mlir::Value checked(mlir::Operation* op, const std::string& fault);
  DType resultTypeOf(Function function, const std::vector<Term>& operands) const;
  mlir::Value iotaOfShape(const Shape& shape);

  mlir::OpBuilder builder_;

 private:
  Term create(llvm::StringRef opName, const std::vector<Term>& operands, const OpSpec& spec);

  std::string scope_;
  mlir::Operation* origin_ = nullptr;
  std::optional<Strategy> strategy_;
};

}  // namespace partita::ir
