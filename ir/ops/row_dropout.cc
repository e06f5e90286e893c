#include "ir/ops/row_dropout.h"

#include "base/program/dropout.h"
#include "ir/dialect/functions.h"
#include "ir/ops/support.h"

namespace partita::ir {

double dropoutFactor(int64_t seed, int64_t key, double rate) {
  if (seed == kIdleSeed) return 1;
  const int64_t drawn = meaningOf(Function::Hash).onIntegers(seed, key);
  return drawn < int64_t{dropoutThreshold(rate)} ? 0 : dropoutGain(rate);
}

Term dropoutFactors(TermBuilder& builder, const Term& seeds, const Term& keys, double rate) {
  const Term drawn = builder.apply(Function::Hash, {seeds, keys});
  const Term isDropped =
      builder.apply(Function::Less, {drawn, builder.integer(dropoutThreshold(rate))});
  const Term factors = builder.apply(Function::Select,
                                     {isDropped, builder.real(0), builder.real(dropoutGain(rate))});
  const Term isIdle = builder.apply(Function::Equal, {seeds, builder.integer(kIdleSeed)});
  return builder.apply(Function::Select, {isIdle, builder.real(1), factors});
}

std::string findRateFault(double rate) {
  return rate >= 0 && rate < 1 ? "" : concat("the rate ", rate, " is not in [0, 1)");
}

bool drawsRandomNumbers(mlir::Operation* op) {
  auto attention = llvm::dyn_cast<AttentionOp>(op);
  return llvm::isa<DropoutOp>(op) || (attention && attention.getDropout());
}

}  // namespace partita::ir
