// Attention's operands that are integers: the documents of packed rows, and dropout's seeds.

#include "ir/ops/attention_factors.h"
#include "ir/ops/row_dropout.h"
#include "ir/ops/support.h"

namespace partita::ir {

size_t countIntegerOperands(mlir::Operation* op) {
  return (op->hasAttr("packed") ? 2 : 0) + (op->hasAttr("seeded") ? 1 : 0);
}

std::string findIntegerOperandFault(mlir::Operation* op, const FactorRule& rule) {
  const AttentionTraits traits = traitsOf(op);
  const AttentionFactors factors = factorsOf(op);
  if (op->hasAttr("dropout") != op->hasAttr("stream")) return "dropout and a stream go together";
  if (traits.seeds && !op->hasAttr("dropout")) return "it has seeds, but no dropout";
  if (traits.queryDocuments && !traits.hasMask) return "documents come after a mask";
  const auto expectWithin = [&](std::optional<size_t> operand, const char* role, DType type,
                                const Factors& allowed) -> std::string {
    if (!operand) return "";
    const bool fits = dtypeOf(op->getOperand(*operand)) == type &&
                      rule.sizeOf(without(rule.operands[*operand], allowed)) == 1;
    return fits ? ""
                : concat(role, " must be ", nameOf(type), ", with no factors but ",
                         toLetters(allowed));
  };
  return firstFault({findRateFault(traits.dropout),
                     expectWithin(traits.queryDocuments, "the queries' documents", DType::I32,
                                  joined(factors.shared, factors.queries)),
                     expectWithin(traits.keyDocuments, "the keys' documents", DType::I32,
                                  joined(factors.shared, factors.keys)),
                     expectWithin(traits.seeds, "the seeds", DType::I64, factors.rows())});
}

void addSeeds(mlir::Operation* op, const Term& seeds) {
  const auto index = static_cast<unsigned>(traitsOf(op).plainOperands + countIntegerOperands(op));
  FactorMap map = factorMapOf(op);
  map.operands.insert(map.operands.begin() + index, seeds.factors);
  op->insertOperands(index, seeds.value);
  setFactorMap(op, map);
  op->setAttr("seeded", mlir::UnitAttr::get(op->getContext()));
  // No user's tuple counts the seeds, and the plan has been made.
  op->removeAttr(kDeclaredAttr);
}

}  // namespace partita::ir
