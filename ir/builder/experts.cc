#include "ir/builder/experts.h"

#include "base/support/error.h"
#include "ir/dialect/types.h"

namespace partita::ir {
namespace {

constexpr int kExperts = 'e' - 'a';

// The last dimension of the value, or a refusal.
int lastFactorOf(const Builder& builder, mlir::Value value) {
  if (rankOf(value) == 0) refuse(builder.scope(), ": a single number has no last dimension");
  return static_cast<int>(rankOf(value)) - 1;
}

template <class Op>
mlir::Value routed(Builder& builder, llvm::StringRef equation,
                   const std::vector<mlir::Value>& operands, std::optional<int64_t> experts = {}) {
  const FactorMap map = builder.parseEquation(equation, operands.size());
  const std::vector<Term> terms = builder.labelled(map, operands);
  TermBuilder::OpSpec spec{
      .type = dtypeOf(operands[0]), .result = map.result, .axes = {{kExperts}}};
  if (experts) spec.newSizes[kExperts] = *experts;
  for (const auto& [term, factors] : llvm::zip(terms, map.operands)) {
    const Shape shape = shapeOf(term.value);
    // A dimension of size 1 that broadcast would turn tokens into slots.
    if (term.factors != factors) {
      refuse(builder.scope(), ": the shape ", toString(shape), " does not match the others in \"",
             equation.str(), "\"");
    }
    for (const auto& [factor, size] : llvm::zip(factors, shape)) {
      if (factor != kExperts || size == experts.value_or(size)) continue;
      refuse(builder.scope(), ": the shape ", toString(shape), " is not for ", *experts,
             " experts");
    }
    if (isFloat(dtypeOf(term.value)) && dtypeOf(term.value) != spec.type) spec.type = DType::F32;
  }
  if (!has(joined(map.operandFactors(), map.result), kExperts)) {
    refuse(builder.scope(), ": \"", equation.str(), "\" lacks the letter e, for the experts");
  }
  return builder.create<Op>(terms, spec).value;
}

}  // namespace

mlir::Value topK(Builder& builder, mlir::Value scores, int64_t count) {
  const int last = lastFactorOf(builder, scores);
  if (count < 1) refuse(builder.scope(), ": cannot choose ", count, "; the least is 1");
  return builder
      .create<TopKOp>({Builder::plain(scores)}, {.type = DType::I64,
                                                 .result = joined(firstFactors(last), {last + 1}),
                                                 .newSizes = {{last + 1, count}}})
      .value;
}

mlir::Value chosenMask(Builder& builder, mlir::Value choices, int64_t experts) {
  const int slots = lastFactorOf(builder, choices);
  const Term all = builder.cast(Term{builder.iota(experts), {slots + 1}}, dtypeOf(choices));
  const Term names = builder.apply(Function::Equal, {Builder::plain(choices), all});
  return builder.reduce(Combiner::Max, names, {slots}).value;
}

mlir::Value dispatch(Builder& builder, llvm::StringRef equation, mlir::Value values,
                     mlir::Value choices, int64_t experts) {
  return routed<DispatchOp>(builder, equation, {values, choices}, experts);
}

mlir::Value combine(Builder& builder, llvm::StringRef equation, mlir::Value rows,
                    mlir::Value choices) {
  return routed<CombineOp>(builder, equation, {rows, choices});
}

mlir::Value groupedDot(Builder& builder, llvm::StringRef equation, mlir::Value lhs, mlir::Value rhs,
                       mlir::Value choices) {
  return routed<GroupedDotOp>(builder, equation, {lhs, rhs, choices});
}

}  // namespace partita::ir
