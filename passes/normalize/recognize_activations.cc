// GELU and SiLU are a polynomial in x and in one function of another polynomial in x.

#include <numbers>

#include "ir/builder/unused_ops.h"
#include "passes/normalize/polynomial.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_RECOGNIZEACTIVATIONS
#include "passes/passes.h.inc"

namespace normalize {
namespace {

// whole(x) = x * (offset + weight * gate(linear * x + cubic * x^3))
struct Activation {
  Function whole;
  Function gate;
  double offset;
  double weight;
  double linear;
  double cubic;
};

constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr Activation kActivations[] = {
    {Function::Gelu, Function::Erf, 0.5, 0.5, 1 / std::numbers::sqrt2, 0},
    {Function::GeluTanh, Function::Tanh, 0.5, 0.5, kRootOfTwoOverPi, 0.044715 * kRootOfTwoOverPi},
    {Function::Silu, Function::Sigmoid, 0, 1, 1, 0},
};

// How many ops may lie between x and the gate.
constexpr int kMostSteps = 6;
// Models write the gate's constants with as few as five digits. That moves the result by less than
// 1e-5, whatever x is.
constexpr double kGateTolerance = 2e-5;

Polynomial withoutZeros(Polynomial polynomial) {
  std::erase_if(polynomial, [](const auto& term) { return term.second == 0; });
  return polynomial;
}

bool tryToReplace(const Activation& activation, const Operand& gate, const Operand& argument,
                  const Operand& x, Shape& sizes) {
  Algebra algebra(sizes, [&](Value value) { return value == x.value || value == gate.value; });
  const int ofX = algebra.variableFor(x);
  const int ofGate = algebra.variableFor(gate);
  const Monomial justX{{ofX, 1}};
  if (!isNear(algebra.of(argument),
              withoutZeros({{justX, activation.linear}, {Monomial{{ofX, 3}}, activation.cubic}}),
              kGateTolerance)) {
    return false;
  }
  const Polynomial whole = withoutZeros(
      {{justX, activation.offset}, {Monomial{{ofX, 1}, {ofGate, 1}}, activation.weight}});
  for (Value end : possibleEnds(gate.value, x.value)) {
    if (!isNear(algebra.of(Operand::of({end, x.factors})), whole)) continue;
    Form form{.result = x.factors, .sizes = sizes};
    form.add(x);
    Operation* last = end.getDefiningOp();
    takeOver(last, createElementwise(last, activation.whole, form, ir::dtypeOf(end)));
    return true;
  }
  return false;
}

bool recognize(const Activation& activation, Operation* op) {
  Form form = Form::of(op);
  const Operand gate = Operand::of({op->getResult(0), form.result});
  const Operand argument = form.operand(0);
  // Every path from the argument leads to x, unless it ends in a constant.
  Operand x = argument;
  for (int step = 0; step <= kMostSteps; ++step) {
    if (tryToReplace(activation, gate, argument, x, form.sizes)) return true;
    if (!isArithmetic(x.value)) break;
    const Form maker = expand(x, form.sizes);
    x = maker.operand(ir::splatOf(maker.operands[0].value) ? maker.operands.size() - 1 : 0);
  }
  return false;
}

struct RecognizeActivations : impl::RecognizeActivationsBase<RecognizeActivations> {
  void run(mlir::ModuleOp graph) override {
    bool hasFound = false;
    for (ir::ElementwiseOp op : ir::bodyOf(graph).getOps<ir::ElementwiseOp>()) {
      for (const Activation& activation : kActivations) {
        if (functionOf(op) == activation.gate) hasFound |= recognize(activation, op);
      }
    }
    ir::eraseUnusedOps(graph);
    if (!hasFound) markAllAnalysesPreserved();
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes
