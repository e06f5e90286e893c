#pragma once

// How the normalizing passes read and rewrite ops.

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita::passes::normalize {

using ir::Factors;
using ir::Function;
using mlir::Operation;
using mlir::Value;

// Marks an op that the model pins by name, until the phase ends.
constexpr llvm::StringLiteral kPinnedAttr = "partita.pinned";

// Adding this much to a score leaves nothing of the score.
constexpr double kSwampingScore = -1e30;
// Beside a key that is not masked at all, this hides as well as -inf does.
constexpr double kNegligibleScore = -1e8;

// A term, with the factors of each dimension that the model gave it.
struct Operand : ir::Term {
  std::vector<Factors> declared;

  static Operand of(const ir::Term& term);
  bool isSameAs(const ir::Term& other) const {
    return value == other.value && factors == other.factors;
  }
};

// An op's factors, taken apart. They may be any numbers; storing them closes the gaps, in order.
struct Form {
  std::vector<ir::Term> operands;
  ir::DeclaredDims declared;
  Factors result;
  Factors axes;
  Shape sizes;  // By factor.

  static Form of(Operation* op);
  void store(Operation* op) const;

  Operand operand(size_t index) const;
  void add(const Operand& operand);
  void keepOnly(size_t index);
  Factors operandFactors() const;
  // Ascending, as in a FactorMap.
  Factors onlyInOperand(size_t index) const;
  Factors onlyInResult() const;
  // Replaces each factor by none or several. The sizes are the caller's to set.
  void substitute(const std::vector<Factors>& replacements);
};

// Numbers new factors after those that `sizes` has.
Factors addFactors(Shape& sizes, const Shape& more);
int64_t sizeOf(const Factors& factors, const Shape& sizes);
int64_t sizeOf(Value value);
bool areSameSet(const Factors& first, const Factors& second);

// The op that makes `term`, written in the term's factors. Its other factors are added to `sizes`.
Form expand(const ir::Term& term, Shape& sizes);

// A pinned op must outlive the phase, so that its pin is honoured. So must a detached one.
bool isPinned(Operation* op);
bool isRearranging(Operation* op);
bool isOfKind(Operation* op, ir::KernelKind kind);
// The op that makes `value`, if it is of this kind and may be merged into its readers.
template <class Op>
Op madeBy(Value value) {
  auto op = value.getDefiningOp<Op>();
  return op && !isPinned(op) ? op : nullptr;
}
std::optional<Function> functionOf(Value value);
bool isSplat(Value value, double number);

// These build an op just before `origin`, and name it "origin/kind".
Operation* createOp(Operation* origin, llvm::StringRef opName, const Form& form, DType type,
                    llvm::ArrayRef<mlir::NamedAttribute> attributes = {});
Operation* createElementwise(Operation* origin, Function function, const Form& form, DType type);
// The result has all the operands' factors.
Operand apply(Operation* origin, Function function, const std::vector<ir::Term>& operands,
              const Shape& sizes, DType type);
Value createConstant(Operation* origin, const ir::Tensor& tensor);
Operand createScalar(Operation* origin, double number, DType type);

// Gives `replacement` the name, the pin and the readers of `op`, which is left for dead.
void takeOver(Operation* op, Operation* replacement);

}  // namespace partita::passes::normalize
