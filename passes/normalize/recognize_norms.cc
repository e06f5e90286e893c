// Starts at a square root, reads the variance under it, and then looks among the arithmetic that
// follows for (x - mean) / root * scale + bias, however that is bracketed.

#include "ir/builder/unused_ops.h"
#include "passes/normalize/polynomial.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_RECOGNIZENORMS
#include "passes/passes.h.inc"

namespace normalize {
namespace {

// The root is of the variance of x over `axes`, or of its mean square, plus epsilon.
struct Statistic {
  Operand x;
  Factors axes;
  double epsilon = 0;
  bool isCentered = false;
};

// The power of `value` that divides by the square root of its operand, or 0 if none does.
int exponentToDivide(Value value) {
  const std::optional<Function> function = functionOf(value);
  if (function == Function::Sqrt) return -1;
  if (function == Function::Rsqrt) return 1;
  if (function != Function::Pow) return 0;
  const Value exponent = value.getDefiningOp()->getOperand(1);
  return isSplat(exponent, 0.5) ? -1 : isSplat(exponent, -0.5) ? 1 : 0;
}

std::optional<Operand> findSquared(const Operand& square, Shape& sizes) {
  const std::optional<Function> function = functionOf(square.value);
  if (function != Function::Pow && function != Function::Mul) return std::nullopt;
  const Form form = expand(square, sizes);
  const Operand base = form.operand(0);
  const bool isSquare = function == Function::Pow ? isSplat(form.operands[1].value, 2)
                                                  : base.isSameAs(form.operands[1]);
  return isSquare && areSameSet(base.factors, square.factors) ? std::optional(base) : std::nullopt;
}

// The variable of `polynomial` that is the sum of the statistic's x.
std::optional<int> findSum(const Polynomial& polynomial, const Algebra& algebra,
                           const Statistic& of) {
  for (const Monomial& monomial : llvm::make_first_range(polynomial)) {
    for (int variable : llvm::make_first_range(monomial)) {
      if (isReductionOf(algebra.operandOf(variable), ir::Combiner::Sum, of.x, of.axes)) {
        return variable;
      }
    }
  }
  return std::nullopt;
}

double shareOf(const Statistic& statistic, const Shape& sizes) {
  return 1 / static_cast<double>(sizeOf(statistic.axes, sizes));
}

// The mean square of x less its mean is the variance of x.
std::optional<Statistic> asVariance(const Statistic& meanSquare, Shape& sizes) {
  if (!isArithmetic(meanSquare.x.value)) return std::nullopt;
  const Form difference = expand(meanSquare.x, sizes);
  for (size_t index = 0; index < difference.operands.size(); ++index) {
    Statistic variance{difference.operand(index), meanSquare.axes, meanSquare.epsilon, true};
    Algebra algebra(sizes, [&](Value value) { return value == variance.x.value || isSum(value); });
    const Polynomial have = algebra.of(meanSquare.x);
    const std::optional<int> sum = findSum(have, algebra, variance);
    if (sum && isNear(have, {{Monomial{{algebra.variableFor(variance.x), 1}}, 1},
                             {Monomial{{*sum, 1}}, -shareOf(variance, sizes)}})) {
      return variance;
    }
  }
  return std::nullopt;
}

// The ways to read what is under a root, best first.
std::vector<Statistic> readStatistics(const Operand& underRoot, Shape& sizes) {
  Algebra algebra(sizes, isSum);
  Polynomial have = algebra.of(underRoot);
  const double epsilon = have[Monomial{}];
  have.erase(Monomial{});
  const auto ofSquares = llvm::find_if(have, [&](const auto& term) {
    const Monomial& monomial = term.first;
    return monomial.size() == 1 && monomial.begin()->second == 1 &&
           algebra.isKey(monomial.begin()->first);
  });
  if (ofSquares == have.end() || !std::isfinite(epsilon) || epsilon < 0) return {};
  const Form total = expand(algebra.operandOf(ofSquares->first.begin()->first), sizes);
  const std::optional<Operand> x = findSquared(total.operand(0), sizes);
  if (!x || !total.onlyInResult().empty()) return {};

  Statistic statistic{*x, total.onlyInOperand(0), epsilon};
  const double share = shareOf(statistic, sizes);
  Polynomial want{{ofSquares->first, share}};
  if (const std::optional<int> sum = findSum(have, algebra, statistic)) {
    want[Monomial{{*sum, 2}}] = -share * share;
    statistic.isCentered = true;
  }
  if (!isNear(have, want)) return {};
  const auto variance = statistic.isCentered ? std::nullopt : asVariance(statistic, sizes);
  return variance ? std::vector{*variance, statistic} : std::vector{statistic};
}

struct ScaleAndBias {
  std::optional<Operand> scale;
  std::optional<Operand> bias;
};

std::optional<ScaleAndBias> matchNorm(Value end, const Operand& root, const Statistic& statistic,
                                      Shape& sizes) {
  Algebra algebra(sizes, [&](Value value) {
    return value == statistic.x.value || value == root.value || isSum(value);
  });
  const int x = algebra.variableFor(statistic.x);
  Monomial weight{{algebra.variableFor(root), exponentToDivide(root.value)}};
  const Polynomial have = algebra.of(Operand::of({end, statistic.x.factors}));

  // Take the other variables for a scale and a bias, and then see whether the whole adds up.
  ScaleAndBias found;
  Polynomial want;
  for (const Monomial& monomial : llvm::make_first_range(have)) {
    for (int variable : llvm::make_first_range(monomial)) {
      const Operand& operand = algebra.operandOf(variable);
      if (algebra.isKey(variable)) continue;
      if (!ir::without(operand.factors, statistic.axes).empty()) return std::nullopt;
      if (monomial.contains(x) && !found.scale) {
        found.scale = operand;
        weight[variable] = 1;
      } else if (monomial.size() == 1 && !found.bias) {
        found.bias = operand;
        want[Monomial{{variable, 1}}] = 1;
      }
    }
  }
  const auto weighted = [&](int variable) {
    Monomial monomial = weight;
    ++monomial[variable];
    return monomial;
  };
  want[weighted(x)] = 1;
  if (statistic.isCentered) {
    const std::optional<int> sum = findSum(have, algebra, statistic);
    if (!sum) return std::nullopt;
    want[weighted(*sum)] = -shareOf(statistic, sizes);
  }
  return isNear(have, want) ? std::optional(found) : std::nullopt;
}

void replaceByNorm(Value end, const Statistic& statistic, const ScaleAndBias& found,
                   const Shape& sizes) {
  Operation* last = end.getDefiningOp();
  Form form{.result = statistic.x.factors, .axes = statistic.axes, .sizes = sizes};
  form.add(statistic.x);
  if (found.scale || found.bias) {
    form.add(found.scale ? *found.scale : createScalar(last, 1, DType::F32));
  }
  if (found.bias) form.add(*found.bias);
  mlir::Builder builder(last);
  llvm::SmallVector<mlir::NamedAttribute> attributes{
      {"epsilon", builder.getF64FloatAttr(statistic.epsilon)}};
  if (statistic.isCentered) attributes.emplace_back("centered", builder.getUnitAttr());
  takeOver(last,
           createOp(last, ir::NormOp::getOperationName(), form, ir::dtypeOf(end), attributes));
}

bool recognize(Operation* op) {
  Form form = Form::of(op);
  const Operand root = Operand::of({op->getResult(0), form.result});
  for (const Statistic& statistic : readStatistics(form.operand(0), form.sizes)) {
    // Norms of one value share all but their scale and bias, so one root may serve several.
    llvm::DenseSet<Operation*> replaced;
    const auto isReplaced = [&](Operation* reader) { return replaced.contains(reader); };
    for (Value end : possibleEnds(root.value, statistic.x.value)) {
      if (llvm::all_of(end.getUsers(), isReplaced)) {
        replaced.insert(end.getDefiningOp());
      } else if (const auto found = matchNorm(end, root, statistic, form.sizes)) {
        replaceByNorm(end, statistic, *found, form.sizes);
        replaced.insert(end.getDefiningOp());
      }
    }
    if (!replaced.empty()) return true;
  }
  return false;
}

struct RecognizeNorms : impl::RecognizeNormsBase<RecognizeNorms> {
  void run(mlir::ModuleOp graph) override {
    bool hasFound = false;
    for (ir::ElementwiseOp op : ir::bodyOf(graph).getOps<ir::ElementwiseOp>()) {
      if (exponentToDivide(op) != 0) hasFound |= recognize(op);
    }
    ir::eraseUnusedOps(graph);
    if (!hasFound) markAllAnalysesPreserved();
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes
